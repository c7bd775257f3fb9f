# A BiLSTM, with each feature's maximum over the text.
problem: classification
data: {train: ../samples/requests.tsv}
inputs:
  text: {lowercase: true}
target: intent
architecture:
  - {id: features, layer: Embedding, input: text, dim: 200}
  - {layer: Dropout, p: 0.3}
  - {layer: BiLSTM, hidden_dim: 128}
  - {layer: Pool, kind: max}
  - {layer: Dropout, p: 0.3}
training:
  optimizer: {name: Adam, lr: 0.002}
  clip_grad_norm: 5
