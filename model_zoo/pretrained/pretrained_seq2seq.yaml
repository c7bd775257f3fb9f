# T5-small, fine-tuned: what `template: pretrained` means for seq2seq.
# It can write only what its pieces can spell: English, German, French and Romanian.
problem: seq2seq
data: {train: ../samples/dates.tsv}
inputs:
  date: {tokenizer: whitespace}
target: iso
architecture:
  - {id: features, layer: Pretrained, model: google-t5/t5-small}
training:
  batch_size: 16
  optimizer: {name: AdamW, lr: 0.0005}
