# The n-gram bag, for rows that have any number of labels.
# Each label's threshold is chosen on the validation rows.
problem: classification
data: {train: ../samples/reviews.tsv}
inputs:
  review: {lowercase: true}
target: {column: topics, multi_label: true}
architecture:
  - {id: features, layer: NGramBag, input: review, dim: 128, dropout: 0.3}
  - {layer: Dropout, p: 0.3}
training:
  batch_size: auto
  optimizer: {name: Adam, lr: 0.003}
