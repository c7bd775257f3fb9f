# The encoder of `pretrained`, for spans, which take more steps at a higher rate.
problem: spans
data: {train: ../samples/notes.tsv}
inputs: [text]
target: spans
architecture:
  - id: features
    layer: Pretrained
    model: intfloat/e5-small-v2
    attention_dropout: 0
training:
  optimizer: {name: AdamW, lr: 0.0002}
  batch_size: 16
  epochs: 3
  min_steps: 600
