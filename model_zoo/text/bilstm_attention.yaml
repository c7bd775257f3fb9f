# A BiLSTM with attention, which learns how much each word counts.
problem: classification
data: {train: ../samples/requests.tsv}
inputs:
  text: {lowercase: true}
target: intent
architecture:
  - {id: features, layer: Embedding, input: text, dim: 200}
  - {layer: Dropout, p: 0.3}
  - {layer: BiLSTM, hidden_dim: 128}
  - {layer: AttentionPool, hidden_dim: 64}
  - {layer: Dropout, p: 0.3}
training:
  optimizer: {name: Adam, lr: 0.002}
  clip_grad_norm: 5
