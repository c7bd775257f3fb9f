# What a config gets where it is silent. A rule applies if all of `when` and none of `unless` hold:
#   a problem's name    some target has it; with only_ before it, every target does
#   pair                there are two texts
#   multi_label         every target is
#   linear_targets      every target is one that a solver can fit
#   solvable            that, and the config names no model and asks for nothing that needs a network
#   solver, teacher, init_from, megabytes, sample   the config has this key under `training`
#   llm                 an LLM gives labels
#   fine_tuned, frozen  of Pretrained layers: some weights train, or none do
#   lora                some train through adapters
#   all_pretrained      no layer starts from random weights
#   own_optimizer       the config names its optimizer

# The template, by the first rule that applies. `for` is the name that the config gives, if any.
templates:
  - {for: pretrained, when: [seq2seq], template: pretrained_seq2seq}
  - {for: pretrained, when: [spans], template: pretrained_spans}
  - {for: pretrained, when: [retrieval], template: pretrained_retrieval}
  - {for: linear, when: [pair], template: linear_pair}
  - {for: linear_pretrained, when: [pair], template: linear_pretrained_pair}
  - {for: ngram_linear, when: [pair], template: ngram_linear_pair}
  - {for: ngram_linear, when: [multi_label], template: ngram_linear_multi_label}
  - {when: [retrieval], template: bm25}
  - {when: [mrc], template: drqa}
  - {when: [seq2seq], template: attention_seq2seq}
  - {when: [spans], template: span_finder}
  - {when: [tagging], template: cnn_bilstm_crf}
  - {when: [solvable, pair], template: ngram_linear_pair}
  - {when: [solvable, multi_label], template: ngram_linear_multi_label}
  - {when: [solvable], template: ngram_linear}
  - {when: [pair], template: ngram_pair}
  - {when: [multi_label], template: multi_label}
  - {template: ngram_bag}

# The further members, for a config that names no model at all but needs a network.
blends:
  - when: [linear_targets]
    unless: [solvable, solver, teacher, init_from, megabytes, sample, pair, multi_label]
    blend: [{template: nbsvm, weight: 1.5, training: {solver: {naive_bayes: 0.5, refit: true}}}]
  - when: [linear_targets]
    unless: [solvable, solver, teacher, init_from, megabytes, sample]
    blend: [{template: linear, weight: 0.5, training: {solver: {c: 0.3, refit: true}}}]

# The options of the text that a target's spans lie in.
text_of_spans: {tokenizer: fine, max_length: 128}

# The layers for the inputs that a template does not read, by their kind.
side_layers:
  text: {layer: NGramBag, dim: 64, max_ngrams: 60000, dropout: 0.1}
  aligned: {layer: Embedding, dim: 20}
  category: {layer: Categories}
  number: {layer: Numbers}
linear_side_layers:
  text: {layer: TfIdf}
  aligned: {layer: TfIdf}
  category: {layer: OneHot}
  number: {layer: Numbers, dim: 0}

# Settings that neither the config nor its template has. A later rule overrides an earlier one.
training:
  - when: [frozen]
    unless: [solver]
    set:
      epochs: 30
      optimizer: {name: Adam, lr: 0.005}
      scheduler: {name: WarmupLinear}
      patience: null
  - when: [fine_tuned]
    set:
      epochs: 3
      min_steps: 300
      optimizer: {name: AdamW, lr: 0.00005}
      scheduler: {name: WarmupLinear}
      clip_grad_norm: 1
      patience: null
  - when: [fine_tuned]
    unless: [own_optimizer, all_pretrained]
    set:
      groups: [&others {pattern: '^(?![^.]*\.transformer\.)', optimizer: {lr: 0.003}}]
  - when: [lora]
    unless: [own_optimizer]
    set:
      groups: [&adapters {pattern: '\.lora_[AB]\.', optimizer: {lr: 0.001}}]
  - when: [lora]
    unless: [own_optimizer, all_pretrained]
    set:
      groups: [*adapters, *others]
  - when: [fine_tuned, retrieval]  # the encoder as it came may be the best
    set: {epochs: 2, min_steps: null, batch_size: 16, validate_first: true}
  - when: [fine_tuned, only_mrc]  # a passage is read once for each of its questions
    set: {epochs: 2}
  - when: [llm, solver]  # every answer was paid for, and a mean of many suffers least from the wrong ones
    set: {solver: {refit: true, prototypes: 5}}
