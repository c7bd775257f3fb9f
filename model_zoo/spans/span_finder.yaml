# CNN-BiLSTM over raw text, for spans that may nest: the default for spans.
# Its head is a CRF if the training spans are flat, and a biaffine scorer if they are not.
problem: spans
data: {train: ../samples/notes.tsv}
inputs: [text]
target: spans
architecture:
  - {id: words, layer: Embedding, input: text, form: lowercase, dim: 100, word_dropout: 4}
  - {id: shapes, layer: Embedding, input: text, form: shape, dim: 20}
  - {id: spellings, layer: CharCNN, input: text, dim: 150, window: [3, 5], activation: ReLU}
  - {id: features, layer: Concat, input: [words, shapes, spellings]}
  - {layer: Dropout, p: 0.4}
  - {layer: BiLSTM, hidden_dim: 150}
  - {layer: Dropout, p: 0.4}
training:
  epochs: 15
  batch_size: 16
  optimizer: {name: Adam, lr: 0.003}
  lr_decay: 0.9
  average_decay: 0.99
  clip_grad_norm: 5
  patience: 5
  catch_up: false
