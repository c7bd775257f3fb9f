# A lexical search by BM25, over words and their parts. It has no layers, and needs no download.
problem: retrieval
data: {train: ../samples/faq.tsv}
inputs: [question]
target: answer
architecture: []
