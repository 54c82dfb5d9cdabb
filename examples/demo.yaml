# What `make demo` tunes: an MLP on Fashion-MNIST, from the values that most people start with.
module:
  _target_: lightning_modules.mlp.MLP
  learning_rate: 1e-3
  hidden_units: 200
  decay: 1.0
datamodule:
  _target_: lightning_modules.fashion_mnist.FashionMNISTDataModule
  batch_size: 256
metric: val_acc
direction: maximize
max_epochs: 5
predict: lightning_modules.classifier.predict
search_space:
  module.learning_rate: {type: loguniform, low: 1e-4, high: 3e-2}
  module.decay: {type: uniform, low: 0.3, high: 1.0}
  module.hidden_units: {type: int, low: 64, high: 400}
