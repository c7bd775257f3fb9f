# The n-gram bag, held back so that rare labels count: the default for several labels a row.
# Each label's threshold is chosen on the validation rows.
problem: classification
data: {train: ../samples/reviews.tsv}
inputs:
  review: {lowercase: true}
target: {column: topics, multi_label: true}
architecture:
  - {id: features, layer: NGramBag, input: review, dim: 64, dropout: 0.75, min_count: 2}
  - {layer: Dropout, p: 0.1}
  - {layer: Classifier, class_weights: balanced}
training:
  batch_size: auto
  optimizer: {name: Adam, lr: 0.003}
  average_decay: 0.99
