# MatchPyramid: the similarity of every pair of words, read as an image.
problem: classification
data: {train: ../samples/pairs.tsv}
inputs:
  first: {lowercase: true, max_length: 100}
  second: {lowercase: true, max_length: 100}
target: relation
architecture:
  - {id: a, layer: Embedding, input: first, dim: 100}
  - {id: b, reuse: a, input: second}
  - {layer: Interaction, input: [a, b], operations: [cosine, dot]}
  - {layer: Conv, dim: 16, window: 3}
  - {layer: SlidingPool, window: 2, stride: 2}
  - {layer: Conv, dim: 32, window: 3}
  - {id: features, layer: DynamicPool, parts: 3}
  - {layer: Dropout, p: 0.2}
  - {layer: Linear, dim: 128}
training:
  optimizer: {name: Adam, lr: 0.002}
  clip_grad_norm: 5
