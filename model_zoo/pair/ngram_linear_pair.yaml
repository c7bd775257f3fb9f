# A linear model on the n-grams that two texts share and differ in: the default for a pair.
# The products of the measures of overlap do the work of a hidden layer.
problem: classification
data: {train: ../samples/pairs.tsv}
inputs:
  first: {lowercase: true}
  second: {lowercase: true}
target: relation
architecture:
  - {id: bag, layer: TfIdf, input: [first, second], idf_power: 0}
  - {id: overlap, layer: Overlap, input: [first, second], products: true}
  - {id: features, layer: Concat, input: [bag, overlap]}
training:
  solver: {c: 0.4, frequency_penalty: 1, tolerance: 0.0002, refit: true}
