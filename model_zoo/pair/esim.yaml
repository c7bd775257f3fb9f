# ESIM: each text is aligned with the other by attention, and the differences are read again.
# WordMatch stands in for the pretrained vectors that tell it which words are alike.
problem: classification
data: {train: ../samples/pairs.tsv}
inputs:
  first: {lowercase: true}
  second: {lowercase: true}
target: relation
architecture:
  - {id: words_a, layer: Embedding, input: first, dim: 100}
  - {id: matches_a, layer: WordMatch, input: [first, second]}
  - {layer: Concat, input: [words_a, matches_a]}
  - {layer: Dropout, p: 0.2}
  - {id: a, layer: BiLSTM, hidden_dim: 64}
  - {id: words_b, reuse: words_a, input: second}
  - {id: matches_b, reuse: matches_a, input: [second, first]}
  - {layer: Concat, input: [words_b, matches_b]}
  - {layer: Dropout, p: 0.2}
  - {id: b, reuse: a}
  # The first text, in the light of the second.
  - {id: b_for_a, layer: Attention, input: [a, b]}
  - {id: enhance, layer: Compare, input: [a, b_for_a], operations: [first, second, difference, product]}
  - {id: reduce, layer: Linear, dim: 64}
  - {id: composed_a, layer: BiLSTM, hidden_dim: 64}
  # And the other way round.
  - {id: a_for_b, layer: Attention, input: [b, a]}
  - {reuse: enhance, input: [b, a_for_b]}
  - {reuse: reduce}
  - {id: composed_b, reuse: composed_a}
  - {id: max_a, layer: Pool, input: composed_a, kind: max}
  - {id: mean_a, layer: Pool, input: composed_a, kind: mean}
  - {id: max_b, layer: Pool, input: composed_b, kind: max}
  - {id: mean_b, layer: Pool, input: composed_b, kind: mean}
  - {id: features, layer: Concat, input: [max_a, mean_a, max_b, mean_b]}
  - {layer: Dropout, p: 0.2}
  - {layer: Linear, dim: 128, activation: Tanh}
training:
  optimizer: {name: Adam, lr: 0.002}
  clip_grad_norm: 5
