# BiDAF: attention flows from the passage to the question and back.
problem: mrc
data: {train: ../samples/questions.tsv}
inputs:
  question: {}
  passage: {max_length: 320}
target: answer
architecture:
  - {id: words, layer: Embedding, input: passage, form: lowercase, dim: 32, word_dropout: 20}
  - {id: shapes, layer: Embedding, input: passage, form: shape, dim: 12}
  - {id: endings, layer: Embedding, input: passage, form: suffix, dim: 12, word_dropout: 5}
  - {id: matches, layer: WordMatch, input: [passage, question]}
  - {id: asked_words, reuse: words, input: question}
  - {id: asked_shapes, reuse: shapes, input: question}
  - {id: asked_matches, layer: WordMatch, input: [question, passage]}
  - {layer: Concat, input: [asked_words, asked_shapes, asked_matches]}
  - {layer: Dropout, p: 0.1}
  - {id: asked, layer: BiLSTM, hidden_dim: 48}
  - {id: features, layer: Concat, input: [words, shapes, endings, matches]}
  - {layer: Highway}
  - {layer: Dropout, p: 0.1}
  - {id: context, layer: BiLSTM, hidden_dim: 48}
  - {id: flow, layer: Attention, input: [context, asked], score: trilinear, output: flow}
  - {layer: Linear, dim: 96}
  - {layer: Dropout, p: 0.2}
  - {id: modelled, layer: BiLSTM, hidden_dim: 48}
  - {layer: Concat, input: [context, modelled]}
  - {layer: Dropout, p: 0.2}
  - {layer: Span}
training:
  epochs: 10
  optimizer: {name: Adam, lr: 0.004}
  lr_decay: 0.85
  clip_grad_norm: 5
