# A tagger of residual convolutions. It is quick, and sees three words to each side.
problem: tagging
data: {train: ../samples/requests.tsv}
inputs: [text]
target: slots
architecture:
  - {id: words, layer: Embedding, input: text, form: lowercase, dim: 100, word_dropout: 1}
  - {id: shapes, layer: Embedding, input: text, form: shape, dim: 20}
  - {id: spellings, layer: CharCNN, input: text, dim: 64, activation: ReLU}
  - {id: features, layer: Concat, input: [words, shapes, spellings]}
  - {layer: Dropout, p: 0.3}
  - {id: near, layer: Conv, dim: 192, window: 3}
  - {layer: Dropout, p: 0.3}
  - {id: far, layer: Conv, dim: 192, window: 5}
  - {layer: Residual, input: [near, far]}
  - {layer: Dropout, p: 0.3}
  - {layer: Tagger}
training:
  optimizer: {name: Adam, lr: 0.003}
  lr_decay: 0.9
  clip_grad_norm: 5
  patience: 5
