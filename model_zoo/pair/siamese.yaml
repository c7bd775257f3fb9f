# A Siamese encoder: one BiLSTM makes a vector of each text, and the two are compared.
problem: regression
data: {train: ../samples/pairs.tsv}
inputs:
  first: {lowercase: true}
  second: {lowercase: true}
target: similarity
architecture:
  - {id: words, layer: Embedding, input: first, dim: 100}
  - {id: encoder, layer: BiLSTM, hidden_dim: 100}
  - {id: one, layer: Pool}
  - {reuse: words, input: second}
  - {reuse: encoder}
  - {id: other, layer: Pool}
  - {id: features, layer: Compare, input: [one, other], operations: [abs_difference, product, difference]}
  - {layer: Dropout, p: 0.2}
  - {layer: Linear, dim: 128}
training:
  optimizer: {name: Adam, lr: 0.002}
  clip_grad_norm: 5
