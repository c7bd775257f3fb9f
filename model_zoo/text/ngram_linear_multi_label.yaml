# `ngram_linear` for several labels a row, and the default for those.
# A label often hangs on one common word, so there is little penalty for being common.
problem: classification
data: {train: ../samples/reviews.tsv}
inputs:
  review: {lowercase: true}
target: {column: topics, multi_label: true}
architecture:
  - {id: features, layer: TfIdf, input: review, idf_power: 0.5}
training:
  solver: {c: 0.2, naive_bayes: 0.7, frequency_penalty: 1, tolerance: 0.001, refit: true}
