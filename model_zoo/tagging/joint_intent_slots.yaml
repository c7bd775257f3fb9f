# Joint intent and slots: two targets on one encoder.
# With no heads written, the slots get a CRF, and the intent gets a Pool and a Classifier.
data: {train: ../samples/requests.tsv}
inputs: [text]
targets:
  slots: {problem: tagging}
  intent: {problem: classification}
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
