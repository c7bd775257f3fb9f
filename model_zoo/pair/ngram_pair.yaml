# The n-grams that two texts share and differ in: the default network for a pair.
# Overlap also measures words that training never saw.
problem: classification
data: {train: ../samples/pairs.tsv}
inputs:
  first: {lowercase: true}
  second: {lowercase: true}
target: relation
architecture:
  - {id: bag, layer: NGramBag, input: [first, second], dim: 64, max_ngrams: 60000, dropout: 0.5}
  - {id: dropped, layer: Dropout, p: 0.3}
  - {id: overlap, layer: Overlap, input: [first, second]}
  - {id: features, layer: Concat, input: [dropped, overlap]}
  - {layer: Linear, dim: 128}
training:
  batch_size: auto
  optimizer: {name: Adam, lr: 0.003}
  average_decay: 0.99
  patience: 3
  catch_up: false
