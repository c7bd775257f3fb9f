# A linear SVM or ridge regression on TF-IDF: the quickest to train and to predict with.
# A solver fits it, and neither that nor prediction loads torch. A pair of texts gets linear_pair.
problem: classification
data: {train: ../samples/requests.tsv}
inputs:
  text: {lowercase: true}
target: intent
architecture:
  - {id: features, layer: TfIdf, input: text}
training:
  solver: {c: 1}
