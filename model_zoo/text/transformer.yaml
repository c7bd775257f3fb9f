# A small transformer encoder, trained from scratch. It wants many rows.
# Attention costs the square of the length, so long texts go through windows.
problem: classification
data: {train: ../samples/requests.tsv}
inputs:
  text: {lowercase: true, max_length: 256}
target: intent
architecture:
  - {id: features, layer: Embedding, input: text, dim: 128}
  - {layer: Transformer, dim: 128, num_layers: 2, num_heads: 4, hidden_dim: 256, dropout: 0.2}
  - {layer: Pool, kind: mean}
  - {layer: Dropout, p: 0.2}
training:
  optimizer: {name: AdamW, lr: 0.001}
  lr_decay: 0.9
  clip_grad_norm: 1
