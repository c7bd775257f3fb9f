# BiLSTM-CRF with a second, small BiLSTM over each word's characters.
problem: tagging
data: {train: ../samples/requests.tsv}
inputs: [text]
target: slots
architecture:
  - {id: words, layer: Embedding, input: text, form: lowercase, dim: 100, word_dropout: 1}
  - {id: shapes, layer: Embedding, input: text, form: shape, dim: 20}
  - {id: spellings, layer: CharLSTM, input: text, hidden_dim: 32}
  - {id: features, layer: Concat, input: [words, shapes, spellings]}
  - {layer: Dropout, p: 0.4}
  - {layer: BiLSTM, hidden_dim: 150}
  - {layer: Dropout, p: 0.4}
  - {layer: CRF}
training:
  optimizer: {name: Adam, lr: 0.003}
  lr_decay: 0.9
  clip_grad_norm: 5
  patience: 5
