# A pointer-generator over words, for rewriting: rare words can only be copied.
# Give your own target `min_count: 2` too, so that training meets such words.
problem: seq2seq
data: {train: ../samples/requests.tsv}
inputs:
  text: {min_count: 2}
target: {column: command, min_count: 2, beam_size: 4}
architecture:
  - {id: words, layer: Embedding, input: text, dim: 128, word_dropout: 2}
  - {id: shapes, layer: Embedding, input: text, form: shape, dim: 16}
  - {id: features, layer: Concat, input: [words, shapes]}
  - {layer: Norm}
  - {layer: Dropout, p: 0.3}
  - {layer: BiLSTM, hidden_dim: 128}
  - {layer: Decoder, kind: GRU, hidden_dim: 128, dropout: 0.3, copy: true}
training:
  epochs: 40
  optimizer: {name: Adam, lr: 0.002}
  lr_decay: 0.93
  clip_grad_norm: 1
  patience: 8
