# CNN-BiLSTM-CRF, with each word's shape beside its spelling: the default for tagging.
# The CRF is the head that a tagging target gets by default.
problem: tagging
data: {train: ../samples/requests.tsv}
inputs: [text]
target: slots
architecture:
  - {id: words, layer: Embedding, input: text, form: lowercase, dim: 100, word_dropout: 1}
  - {id: shapes, layer: Embedding, input: text, form: shape, dim: 20}
  - {id: spellings, layer: CharCNN, input: text, dim: 50, window: [3, 5], activation: ReLU}
  - {id: features, layer: Concat, input: [words, shapes, spellings]}
  - {layer: Dropout, p: 0.4}
  - {layer: BiLSTM, hidden_dim: 150}
  - {layer: Dropout, p: 0.4}
training:
  epochs: 15
  optimizer: {name: Adam, lr: 0.003}
  lr_decay: 0.9
  clip_grad_norm: 5
  patience: 5
  catch_up: false
