# A recurrent convolutional network: each word beside its context, then the maximum.
problem: classification
data: {train: ../samples/requests.tsv}
inputs:
  text: {lowercase: true}
target: intent
architecture:
  - {id: features, layer: Embedding, input: text, dim: 200}
  - {id: words, layer: Dropout, p: 0.3}
  - {id: context, layer: Recurrent, kind: GRU, hidden_dim: 100}
  - {layer: Concat, input: [words, context]}
  - {layer: Linear, dim: 200, activation: Tanh}
  - {layer: Pool, kind: max}
  - {layer: Dropout, p: 0.3}
training:
  optimizer: {name: Adam, lr: 0.002}
  clip_grad_norm: 5
