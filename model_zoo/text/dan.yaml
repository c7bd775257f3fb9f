# A deep averaging network: the mean of the word vectors, under two hidden layers.
# It ignores word order. Give the Embedding `vectors` to make the most of it.
problem: classification
data: {train: ../samples/requests.tsv}
inputs:
  text: {lowercase: true}
target: intent
architecture:
  - {layer: Embedding, input: text, dim: 200}
  - {id: features, layer: Pool, kind: mean}
  - {layer: Dropout, p: 0.2}
  - {layer: Linear, dim: [200, 200]}
training:
  optimizer: {name: Adam, lr: 0.002}
  clip_grad_norm: 5
