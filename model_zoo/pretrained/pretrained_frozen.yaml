# A small pretrained English encoder that stays as it is, and so reads each row only once.
problem: classification
data: {train: ../samples/requests.tsv}
inputs:
  text: {max_length: 256}
target: intent
architecture:
  - id: features
    layer: Pretrained
    model: sentence-transformers/all-MiniLM-L6-v2
    freeze: true
    precision: auto
