# `linear`, in which the words that tell classes apart cost less (NBSVM). It gains on long texts.
problem: classification
data: {train: ../samples/requests.tsv}
inputs:
  text: {lowercase: true}
target: intent
architecture:
  - {id: features, layer: TfIdf, input: text}
training:
  solver: {naive_bayes: 0.5}
