# The top four blocks of a small English encoder, tuned on the cached output of the eight below.
# It serves every problem but seq2seq, on one text or a pair. The model is downloaded at first use.
problem: classification
data: {train: ../samples/requests.tsv}
inputs:
  text: {max_length: 256}
target: intent
architecture:
  - id: features
    layer: Pretrained
    model: intfloat/e5-small-v2
    freeze: -4
    precision: auto
    attention_dropout: 0
training:
  batch_size: 16
  optimizer: {name: AdamW, lr: 0.0002}
