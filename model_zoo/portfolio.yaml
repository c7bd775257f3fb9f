# What `auto` tries, in this order. Of entries with one name, only the first that applies is tried.
#
# `when` and `unless` take the facts of recipes.yaml, and these:
#   english      common English words make up a fair part of the text
#   long         a row has more than 150 words on average
#   many_labels  there are fewer than 300 rows for each label
#   few_rows     there are fewer than 50
#   large        a linear model would take more than a few seconds
#   gpu          torch will train on one
#   limited      `megabytes` or `rows_per_second` is set
#
#   model      as an item of `blend`; or `own`: the config's linear members, or its networks
#   name       by default, that of the template
#   share      the most that it gets of the time that is left
#   seconds    or so many, if that is less
#   at_least_seconds  or so many, if that is more and they are left
#   encoder    options of its Pretrained layer, in place of the template's
#   megaflops  of its encoder for each piece of text. With this machine's speed, they give its time
#   seconds_to_load  roughly, for an encoder
#   least      it is skipped if it could not learn from so many rows, or from all if they are fewer
#   taught     it learns from the best model that is past a limit

- {when: [linear_targets, large], model: {template: linear}, name: sampled_linear, seconds: 3}
- {own: linear, share: 0.85}
- {when: [linear_targets], unless: [large], model: {template: linear}, share: 0.2}
- {when: [tagging], unless: [spans, mrc, seq2seq], model: {template: cnn_tagger}, seconds: 8}
- {when: [linear_targets], own: network, share: 0.6}
- {own: network, share: 0.4, at_least_seconds: 45}

# Frozen encoders. They are strongest on topics, on few rows and on similarity.
- &few
  when: [only_classification, english, few_rows]
  unless: [pair, teacher]
  model: {template: few_shot}
  megaflops: 21
  least: 20000
  share: 0.9
- {<<: *few, when: [only_classification, few_rows], unless: [pair, teacher, english], megaflops: 42,
   seconds_to_load: 12, model: {template: few_shot_multilingual}}
- &frozen
  when: [linear_targets, english, many_labels]
  model: {template: linear_pretrained}
  megaflops: 21
  least: 20000
  share: 0.9  # with many labels, a fine-tuning that is as short would do worse
- {<<: *frozen, when: [linear_targets, english, long], share: 0.8}
- {<<: *frozen, when: [linear_targets, english, pair, regression], share: 0.5}
- {<<: *frozen, when: [linear_targets, english], share: 0.12}
- {<<: *frozen, when: [linear_targets], unless: [english], share: 0.6, megaflops: 42,
   seconds_to_load: 12, name: linear_multilingual,
   encoder: {model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2}}

# Fine-tuning, from the strongest encoder down to the one that the time allows.
- &tuned
  when: [english, gpu]
  unless: [seq2seq]
  model: {template: pretrained_large}
  megaflops: 170
  least: 10000
  share: 0.7
- {<<: *tuned, when: [english], least: 40000, share: 0.8}
- {<<: *tuned, when: [gpu], unless: [english, seq2seq], name: pretrained_large_multilingual,
   encoder: {model: FacebookAI/xlm-roberta-base}}
- {when: [english, seq2seq], model: {template: pretrained}, megaflops: 90, least: 5000}
# A short run gains from many small steps.
- &short
  when: [english]
  unless: [seq2seq, pair]
  model: {template: pretrained, training: {batch_size: 16}}
  megaflops: 42
  least: 3000
- {<<: *short, unless: [seq2seq], least: 9000}
- {<<: *short, unless: [seq2seq], megaflops: 21, least: 1500,
   model: {template: pretrained_small, training: {batch_size: 16}}}
- {<<: *short, when: [], unless: [english, seq2seq], seconds_to_load: 12, least: 1000,
   model: {template: pretrained_multilingual, training: {batch_size: 16}}}

- {when: [limited], unless: [mrc, seq2seq, spans], own: network, name: distilled, taught: true, share: 0.7}

# With time to spare: other kinds of network, which a blend may gain from.
- {when: [linear_targets], unless: [pair, long], model: {template: text_cnn}, share: 0.5}
- {when: [linear_targets], unless: [pair, long], model: {template: bilstm_max}}
- {when: [linear_targets, pair], model: {template: decomposable_attention}}
- {when: [tagging], unless: [spans, mrc, seq2seq], model: {template: lstm_bilstm_crf}}
- {when: [mrc], model: {template: bidaf}}
- {when: [seq2seq], model: {template: pointer_generator}}
