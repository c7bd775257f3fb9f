# The n-gram bag beside a TextCNN: the default network for several labels a row.
# A label often hangs on one phrase, which a bag dilutes and the maximum over the text keeps.
# Each label's threshold is chosen on the validation rows.
problem: classification
data: {train: ../samples/reviews.tsv}
inputs:
  review: {lowercase: true, max_length: 1000}  # so that one very long text does not swell its batch
target: {column: topics, multi_label: true}
architecture:
  - {id: bag, layer: NGramBag, input: review, dim: 64, dropout: 0.75, min_count: 2, max_ngrams: 60000}
  - {layer: Embedding, input: review, dim: 128}
  - {layer: Dropout, p: 0.5}
  - {id: phrases, layer: TextCNN, window: [1, 2, 3], dim: 128}
  - {id: features, layer: Concat, input: [bag, phrases]}
  - {layer: Dropout, p: 0.3}
  - {layer: Classifier, class_weights: balanced}
training:
  batch_size: auto
  optimizer: {name: Adam, lr: 0.003}
  average_decay: 0.99
  catch_up: false
