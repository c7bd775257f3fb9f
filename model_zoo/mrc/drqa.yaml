# DrQA's reader: the default for reading comprehension.
# Each word of the passage is told whether the question has it, and what is like it there.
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
  - {id: asked, layer: BiLSTM, hidden_dim: 32}
  - {id: gist, layer: AttentionPool}
  - {id: alike, layer: Attention, input: [words, asked_words], score: match}
  - {id: learnt, layer: Concat, input: [words, shapes, endings, alike, gist]}
  - {id: dropped, layer: Dropout, p: 0.2}
  - {id: features, layer: Concat, input: [dropped, matches]}
  - {layer: BiLSTM, hidden_dim: 64, num_layers: 2, dropout: 0.2}
  - {id: read, layer: Dropout, p: 0.2}
  - {layer: Span, input: [read, gist]}
training:
  epochs: 10
  optimizer: {name: Adam, lr: 0.004}
  lr_decay: 0.85
  clip_grad_norm: 5
  catch_up: false
