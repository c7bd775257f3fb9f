# An LSTM encoder and decoder with attention and copying: the default for seq2seq.
problem: seq2seq
data: {train: ../samples/dates.tsv}
inputs: [date]
target: iso
architecture:
  - {id: features, layer: Embedding, input: date, dim: 128}
  - {layer: Norm}
  - {layer: Dropout, p: 0.2}
  - {layer: BiLSTM, hidden_dim: 128}
  - {layer: Dropout, p: 0.2}
  - {layer: Decoder, hidden_dim: 128, num_layers: 2, copy: true}
training:
  epochs: 40
  optimizer: {name: Adam, lr: 0.002}
  lr_decay: 0.93
  clip_grad_norm: 1
  patience: 8
  catch_up: false
