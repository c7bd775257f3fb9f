# TextCNN: convolutions over 3, 4 and 5 words, each pooled over the text.
# It finds telling phrases wherever they stand.
problem: classification
data: {train: ../samples/requests.tsv}
inputs:
  text: {lowercase: true}
target: intent
architecture:
  - {layer: Embedding, input: text, dim: 200}
  - {id: features, layer: TextCNN, window: [3, 4, 5], dim: 100}
  - {layer: Dropout, p: 0.5}
training:
  optimizer: {name: Adam, lr: 0.001}
