# A text beside categories and numbers, any of which may be missing.
# Every template takes such inputs. This one has a hidden layer, in which they can interact.
problem: regression
data: {train: ../samples/reviews.tsv}
inputs:
  review: {lowercase: true}
  shop: {type: category}
  delivery_days: {type: number}
target: stars
architecture:
  - {id: bag, layer: NGramBag, input: review, dim: 64}
  - {id: categories, layer: Categories, input: shop}
  - {id: numbers, layer: Numbers, input: delivery_days}
  - {id: features, layer: Concat, input: [bag, categories, numbers]}
  - {layer: Linear, dim: 128}
  - {layer: Dropout, p: 0.1}
training:
  batch_size: auto
  optimizer: {name: Adam, lr: 0.003}
