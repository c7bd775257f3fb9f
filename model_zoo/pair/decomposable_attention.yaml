# Decomposable attention: attend, compare word by word, and sum. It has no recurrence.
problem: classification
data: {train: ../samples/pairs.tsv}
inputs:
  first: {lowercase: true}
  second: {lowercase: true}
target: relation
architecture:
  - {id: a, layer: Embedding, input: first, dim: 100}
  - {id: b, reuse: a, input: second}
  - {id: b_for_a, layer: Attention, input: [a, b], score: match}
  - {id: pair, layer: Compare, input: [a, b_for_a]}
  - {id: compare, layer: Linear, dim: [128, 128]}
  - {id: sum_a, layer: Pool, kind: sum}
  - {id: a_for_b, reuse: b_for_a, input: [b, a]}
  - {reuse: pair, input: [b, a_for_b]}
  - {reuse: compare}
  - {id: sum_b, layer: Pool, kind: sum}
  - {id: features, layer: Concat, input: [sum_a, sum_b]}
  - {layer: Dropout, p: 0.2}
  - {layer: Linear, dim: 128}
training:
  optimizer: {name: Adam, lr: 0.002}
  clip_grad_norm: 5
