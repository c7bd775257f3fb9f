# A bag of word and character n-grams, weighted by TF-IDF: the default network for one text.
# It trains in seconds and copes with typos, but sees no word order beyond pairs.
problem: classification
data: {train: ../samples/requests.tsv}
inputs:
  text: {lowercase: true}
target: intent
architecture:
  - {id: features, layer: NGramBag, input: text, dim: 64, max_ngrams: 60000, dropout: 0.7}
  - {layer: Dropout, p: 0.3}
training:
  batch_size: auto
  optimizer: {name: Adam, lr: 0.008}
  lr_decay: 0.85
  patience: 3
  catch_up: false
