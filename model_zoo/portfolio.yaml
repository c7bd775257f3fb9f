# What `auto` tries. Each turn goes to the first entry that the time which is left allows, so after
# the quick models, the entries stand by how much they are likely to gain. Of entries with one name,
# only the first that applies is tried.
#
# `when` and `unless` take the facts of recipes.yaml, and these:
#   english      common English words make up a fair part of the text
#   long         a row has more than 150 words on average
#   many_labels  there are fewer than 300 rows for each label
#   few_rows     there are fewer than 50
#   large        a linear model would take more than a few seconds, or a quarter of the time
#   own_model    the config names a template, an architecture or a blend
#   gpu          torch will train on one
#   limited      `megabytes` or `rows_per_second` is set
#
#   model      as an item of `blend`; or `own`: the config's linear members, or its other ones
#   name       by default, that of the template
#   share      the most that it gets of the time that is left
#   seconds    or so many, if that is less
#   encoder    options of its Pretrained layer, in place of the template's
#   without    the ids of layers to leave out
#   frozen_megaflops   those of its encoder's frozen blocks, for each piece of text
#   trained_megaflops  those of its layers that learn. One encoder is timed, and the others follow by these
#   megabytes  of its encoder
#   least      it is skipped if it could not learn from so many rows, or from all if they are fewer
#   epochs     or not so many times
#   after      the entry that is trained first, and whose inputs and frozen pass it takes
#   taught     it learns from the best model that is past a limit

# Quick models, so that there is one within seconds.
- {when: [linear_targets, large], model: {template: linear}, name: sampled_linear, seconds: 1}
- {own: linear, share: 0.3}
- {when: [linear_targets, own_model], unless: [large, solver], model: {template: linear}, share: 0.1}
- {when: [tagging], unless: [spans, mrc, seq2seq], model: {template: cnn_tagger}, seconds: 5}
- {when: [retrieval], model: {template: bm25}}
- {when: [own_model], own: network, share: 0.5}
- {when: [spans], unless: [own_model], own: network, name: quick_spans, seconds: 8}
- {when: [mrc], own: network, share: 0.25}
- {when: [seq2seq], own: network, share: 0.5}

# With many labels, long texts or similarity, a frozen encoder does better than a short tuning.
- &few
  when: [only_classification, english, few_rows]
  unless: [pair, teacher]
  model: {template: few_shot}
  frozen_megaflops: 21
  megabytes: 90
  least: 20000
- {<<: *few, when: [only_classification, few_rows], unless: [pair, teacher, english], frozen_megaflops: 42,
   megabytes: 470, model: {template: few_shot_multilingual}}
- &minilm
  when: [linear_targets, english, many_labels]
  model: {template: linear_pretrained}
  frozen_megaflops: 21
  megabytes: 90
- {<<: *minilm, when: [linear_targets, english, long], least: 500}
- {<<: *minilm, when: [linear_targets, english, pair, regression], least: 500}
- &e5
  when: [linear_targets, english, many_labels]
  unless: [pair]
  name: linear_e5
  model: {template: linear_pretrained}
  encoder: {model: intfloat/e5-small-v2}
  frozen_megaflops: 42
  megabytes: 130
  least: 500
- {<<: *e5, when: [linear_targets, english, long]}
- <<: *e5
  when: [linear_targets, english, pair, regression]
  unless: []
  # Its vectors lie close together, so they take a high `c`, at which n-grams would overfit.
  model: {template: linear_pretrained_pair, training: {solver: {c: 2}}}
  without: [bag]

# For tags and spans, so does a BiLSTM on a frozen encoder.
- &tagger
  when: [tagging, english]
  unless: [mrc, seq2seq, pair]
  model: {template: pretrained_bilstm}
  frozen_megaflops: 42
  trained_megaflops: 3.5
  epochs: 2
  megabytes: 130
  least: 1000
- {<<: *tagger, when: [spans, english], trained_megaflops: 6}
- &tagger_multilingual
  <<: *tagger
  when: [tagging]
  unless: [english, mrc, seq2seq, pair]
  name: pretrained_bilstm_multilingual
  encoder: {model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2}
  megabytes: 470
- {<<: *tagger_multilingual, when: [spans], trained_megaflops: 6}

# For retrieval, the encoder as it comes goes first, since tuning on few pairs may gain nothing.
- &index
  when: [retrieval, english]
  name: frozen_retrieval
  model: {template: pretrained}
  encoder: {freeze: true, precision: auto}
  frozen_megaflops: 42
  megabytes: 130
- {<<: *index, when: [retrieval], unless: [english], megabytes: 470,
   encoder: {freeze: true, precision: auto, model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2}}
- {<<: *index, name: frozen_retrieval_small, frozen_megaflops: 21, megabytes: 90,
   encoder: {freeze: true, precision: auto, model: sentence-transformers/all-MiniLM-L6-v2}}
- {when: [retrieval, english], model: {template: pretrained}, trained_megaflops: 42, megabytes: 130, after: frozen_retrieval}

# Tuning, from the strongest encoder down to the one that the time allows.
- &large
  when: [english]
  unless: [seq2seq, retrieval]
  model: {template: pretrained_large}
  trained_megaflops: 170
  megabytes: 500
  least: 20000
  epochs: 2
  share: 0.9
- {<<: *large, when: [gpu], unless: [english, seq2seq, retrieval], megabytes: 1100,
   name: pretrained_large_multilingual, encoder: {model: FacebookAI/xlm-roberta-base}}
- &large_tagger
  <<: *tagger
  name: pretrained_bilstm_large
  encoder: {model: FacebookAI/roberta-base, blocks: [6, 8]}
  frozen_megaflops: 113
  megabytes: 390
  least: 5000
- {<<: *large_tagger, when: [spans, english], trained_megaflops: 6}
- &tuned
  when: [english]
  unless: [seq2seq, retrieval]
  model: {template: pretrained, training: {batch_size: 16}}
  trained_megaflops: 42
  megabytes: 130
  least: 10000
  epochs: 2
- &multilingual
  <<: *tuned
  when: []
  unless: [english, seq2seq, retrieval]
  model: {template: pretrained_multilingual, training: {batch_size: 16}}
  megabytes: 470
- &top
  when: [linear_targets, english]
  unless: [pair]
  model: {template: pretrained_top}
  encoder: {window: 128, truncate: true}
  frozen_megaflops: 28
  trained_megaflops: 14
  megabytes: 130
  least: 5000
  after: linear_e5
- {<<: *top, when: [linear_targets], unless: [english, pair], name: pretrained_top_multilingual,
   megabytes: 470, after: linear_multilingual,
   encoder: {window: 128, truncate: true, model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2}}
- &small
  <<: *tuned
  when: [english, pair]
  model: {template: pretrained_small, training: {batch_size: 16}}
  trained_megaflops: 21
  megabytes: 90
  least: 1500
  epochs: 1
- {<<: *multilingual, when: [pair], name: pretrained_multilingual_short, least: 1500, epochs: 1}
- {when: [english, seq2seq], model: {template: pretrained}, trained_megaflops: 90, megabytes: 240, least: 5000}

# Frozen encoders, where the time is too short to tune one.
- {<<: *e5, when: [linear_targets, english]}
- {<<: *minilm, when: [linear_targets, english], least: 500}
- {<<: *e5, when: [linear_targets], unless: [english], name: linear_multilingual, megabytes: 470,
   encoder: {model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2}}
- &small_tagger
  <<: *tagger
  name: pretrained_bilstm_small
  encoder: {model: sentence-transformers/all-MiniLM-L6-v2}
  frozen_megaflops: 21
  megabytes: 90
- {<<: *small_tagger, when: [spans, english], trained_megaflops: 6}

- {when: [limited], unless: [mrc, seq2seq, spans, retrieval], own: network, name: distilled, taught: true, share: 0.7}

# With time to spare, or with no encoder: what `train` alone would give, and networks from scratch.
# A blend may gain from them.
- {when: [linear_targets], unless: [own_model, large], model: {template: ngram_linear}, share: 0.5}
- {own: network, share: 0.8}
- &spare {when: [linear_targets], unless: [pair, long], model: {template: text_cnn}, least: 20000, epochs: 8}
- {<<: *spare, model: {template: bilstm_max}}
- {<<: *spare, when: [linear_targets, pair], unless: [], model: {template: decomposable_attention}}
- {<<: *spare, when: [tagging], unless: [spans, mrc, seq2seq], model: {template: lstm_bilstm_crf}}
- {<<: *spare, when: [mrc], unless: [], model: {template: bidaf}}
- {<<: *spare, when: [seq2seq], unless: [], model: {template: pointer_generator}}
