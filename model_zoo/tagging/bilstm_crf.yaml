# BiLSTM-CRF over words, their shapes and their endings.
problem: tagging
data: {train: ../samples/requests.tsv}
inputs: [text]
target: slots
architecture:
  - {id: words, layer: Embedding, input: text, form: lowercase, dim: 100, word_dropout: 1}
  - {id: shapes, layer: Embedding, input: text, form: shape, dim: 20}
  - {id: endings, layer: Embedding, input: text, form: suffix, dim: 30}
  - {id: features, layer: Concat, input: [words, shapes, endings]}
  - {layer: Dropout, p: 0.4}
  - {layer: BiLSTM, hidden_dim: 150}
  - {layer: Dropout, p: 0.4}
  - {layer: CRF}
training:
  optimizer: {name: Adam, lr: 0.003}
  lr_decay: 0.9
  clip_grad_norm: 5
  patience: 5
