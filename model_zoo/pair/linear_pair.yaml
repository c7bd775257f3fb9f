# A linear model on the n-grams that two texts share and differ in.
problem: classification
data: {train: ../samples/pairs.tsv}
inputs:
  first: {lowercase: true}
  second: {lowercase: true}
target: relation
architecture:
  - {id: bag, layer: TfIdf, input: [first, second]}
  - {id: overlap, layer: Overlap, input: [first, second]}
  - {id: features, layer: Concat, input: [bag, overlap]}
training:
  solver: {c: 1}
