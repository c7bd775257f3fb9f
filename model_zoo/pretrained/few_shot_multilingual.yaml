# As few_shot, with an encoder of some 50 languages.
# The labels' names may be in another language than the rows. It is downloaded at first use.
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
    model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
    output: sentence
    freeze: true
    precision: auto
    normalize: true
    window: 128
  - {id: features, layer: Concat, input: [ngrams, vector]}
training:
  solver: {c: 1, few_shot: true}
