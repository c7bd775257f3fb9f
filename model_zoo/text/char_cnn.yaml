# A character-level CNN, which needs no tokenizer: for names, codes and Chinese.
problem: classification
data: {train: ../samples/requests.tsv}
inputs:
  text: {tokenizer: characters, lowercase: true}
target: intent
architecture:
  - {layer: Embedding, input: text, dim: 32}
  - {layer: Conv, dim: 128, window: 5}
  - {layer: SlidingPool, window: 2, stride: 2}
  - {layer: Conv, dim: 256, window: 3}
  - {id: features, layer: Pool}
  - {layer: Norm}
  - {layer: Dropout, p: 0.3}
training:
  optimizer: {name: Adam, lr: 0.002}
  clip_grad_norm: 5
