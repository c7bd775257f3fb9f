# A small pretrained English encoder, fine-tuned: the best scores for a laptop.
# It serves one text or a pair; spans and seq2seq get their own. The model is downloaded at first use.
problem: classification
data: {train: ../samples/requests.tsv}
inputs:
  text: {max_length: 256}
target: intent
architecture:
  - id: features
    layer: Pretrained
    model: intfloat/e5-small-v2
    attention_dropout: 0
training:
  optimizer: {name: AdamW, lr: 0.0001}
