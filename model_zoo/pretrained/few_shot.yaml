# For few labelled rows or none: it also learns from the labels' names, and from unlabelled rows.
# A linear model on n-grams and on a frozen English encoder, which is downloaded at first use.
problem: classification
data: {train: ../samples/requests.tsv, hold_out: false}
inputs:
  text: {lowercase: true}
target: intent
architecture:
  - {id: ngrams, layer: TfIdf, input: text}
  - id: vector
    layer: Pretrained
    input: text
    model: sentence-transformers/all-MiniLM-L6-v2
    output: sentence
    freeze: true
    precision: auto
    normalize: true
    window: 128
  - {id: features, layer: Concat, input: [ngrams, vector]}
training:
  solver: {c: 1, few_shot: true}
