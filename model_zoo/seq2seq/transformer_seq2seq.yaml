# A small transformer encoder and decoder. It wants more rows than the LSTM does.
problem: seq2seq
data: {train: ../samples/dates.tsv}
inputs: [date]
target: iso
architecture:
  - {id: features, layer: Embedding, input: date, dim: 128}
  - {layer: Transformer, dim: 128, num_layers: 2, num_heads: 4}
  - {layer: Decoder, kind: transformer, hidden_dim: 128, dropout: 0.1, label_smoothing: 0.1}
training:
  epochs: 40
  optimizer: {name: Adam, lr: 0.001}
  lr_decay: 0.93
  clip_grad_norm: 1
  patience: 8
