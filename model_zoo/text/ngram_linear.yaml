# A linear model on words and character n-grams, regularised for accuracy: the default for one text.
# A solver fits it in seconds, and neither that nor prediction loads torch.
# A pair gets ngram_linear_pair, and several labels a row get ngram_linear_multi_label.
problem: classification
data: {train: ../samples/requests.tsv}
inputs:
  text: {lowercase: true}
target: intent
architecture:
  - {id: features, layer: TfIdf, input: text, idf_power: 0.5}
training:
  solver: {c: 3, naive_bayes: 0.35, frequency_penalty: 36, tolerance: 0.001, refit: true}
