# The winner of `auto`: linear.
data:
  train: ../rows.tsv
inputs:
  text: {column: text, lowercase: true}
output: ../run-best
targets:
  intent: {positive_label: null, exact_labels: false, multi_label: false, separator: null, empty_means_none: false, names: null, labels: null, min_precision: null, reject_label: null, column: intent, problem: classification}
training:
  report: false
  solver: {c: 1}
architecture:
  - {id: features, layer: TfIdf, input: [text]}
