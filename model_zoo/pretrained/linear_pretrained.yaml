# A linear model on n-grams and on three blocks of a frozen English encoder, which reads each row once.
# Strong where labels are many and rows few. A pair gets linear_pretrained_pair.
problem: classification
data: {train: ../samples/requests.tsv}
inputs:
  text: {lowercase: true}
target: intent
architecture:
  - {id: ngrams, layer: TfIdf, input: text}
  - id: vector
    layer: Pretrained
    input: text
    model: sentence-transformers/all-MiniLM-L6-v2
    blocks: [-5, -3, -1]
    freeze: true
    precision: auto
    normalize: true
    window: 128
    truncate: true
  - {id: features, layer: Concat, input: [ngrams, vector]}
training:
  solver: {c: 1}
