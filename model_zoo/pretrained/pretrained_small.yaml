# An English encoder of six blocks, fine-tuned. It takes half as long as `pretrained`.
# It serves every problem but seq2seq, on one text or a pair. The model is downloaded at first use.
problem: classification
data: {train: ../samples/requests.tsv}
inputs:
  text: {max_length: 256}
target: intent
architecture:
  - id: features
    layer: Pretrained
    model: sentence-transformers/all-MiniLM-L6-v2
    attention_dropout: 0
training:
  optimizer: {name: AdamW, lr: 0.0001}
