# A fine-tuned English encoder that tags each word by its first piece, as transformers does.
# It has no CRF, so `export --format transformers` takes it. The encoder is downloaded at first use.
problem: tagging
data: {train: ../samples/requests.tsv}
inputs:
  text: {max_length: 256}
target: slots
architecture:
  - id: features
    layer: Pretrained
    model: intfloat/e5-small-v2
    output: first_pieces
    attention_dropout: 0
  - {layer: Tagger}
training:
  optimizer: {name: AdamW, lr: 0.0001}
