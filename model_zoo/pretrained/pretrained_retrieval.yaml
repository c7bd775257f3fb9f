# BM25 beside an English encoder, which is tuned on any pairs: `template: pretrained` for retrieval.
# The model is downloaded at first use.
problem: retrieval
data: {train: ../samples/faq.tsv}
inputs: [question]
target: answer
architecture:
  - id: features
    layer: Pretrained
    model: intfloat/e5-small-v2
    attention_dropout: 0
training:
  optimizer: {name: AdamW, lr: 0.00003}
