# A pretrained encoder of some 50 languages, fine-tuned.
# It serves every problem but seq2seq, on one text or a pair. The model is downloaded at first use.
problem: classification
data: {train: ../samples/requests.tsv}
inputs:
  text: {max_length: 256}
target: intent
architecture:
  - id: features
    layer: Pretrained
    model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
    attention_dropout: 0
training:
  optimizer: {name: AdamW, lr: 0.00007}
