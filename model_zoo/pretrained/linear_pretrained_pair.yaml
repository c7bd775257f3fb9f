# A linear model on how two texts differ: in their n-grams, and in a frozen English encoder's vectors.
problem: classification
data: {train: ../samples/pairs.tsv}
inputs:
  first: {lowercase: true}
  second: {lowercase: true}
target: relation
architecture:
  - {id: bag, layer: TfIdf, input: [first, second]}
  - id: vectors
    layer: Pretrained
    input: [first, second]
    model: sentence-transformers/all-MiniLM-L6-v2
    freeze: true
    precision: auto
    normalize: true
    apart: true
    window: 128
    truncate: true
  - {id: overlap, layer: Overlap, input: [first, second]}
  - {id: features, layer: Concat, input: [bag, overlap, vectors]}
training:
  solver: {c: 0.1, tolerance: 0.001}
