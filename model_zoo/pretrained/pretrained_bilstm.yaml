# A BiLSTM on three blocks of a frozen English encoder, and on each word's shape and spelling.
# It serves tags and spans, and reads each row once. The model is downloaded at first use.
problem: tagging
data: {train: ../samples/requests.tsv}
inputs:
  text: {max_length: 256}
target: slots
architecture:
  - id: encoder
    layer: Pretrained
    input: text
    model: intfloat/e5-small-v2
    blocks: [-5, -3, -1]
    freeze: true
    precision: auto
  - {id: shapes, layer: Embedding, input: text, form: shape, dim: 20}
  - {id: spellings, layer: CharCNN, input: text, dim: 50, window: [3, 5], activation: ReLU}
  - {id: features, layer: Concat, input: [encoder, shapes, spellings]}
  - {layer: Dropout, p: 0.3}
  - {layer: BiLSTM, hidden_dim: 128}
  - {layer: Dropout, p: 0.3}
training:
  epochs: 6
  min_steps: 500
  batch_size: 32
  optimizer: {name: Adam, lr: 0.003}
  clip_grad_norm: 5
