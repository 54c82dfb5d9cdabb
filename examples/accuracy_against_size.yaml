# What does a smaller MLP cost in accuracy on Fashion-MNIST? It takes about three minutes on a CPU:
#   caboil-tune task=examples/accuracy_against_size.yaml budget=140
module:
  _target_: lightning_modules.mlp.MLP
  learning_rate: 1e-3
  hidden_units: 200
  decay: 0.7
datamodule:
  _target_: lightning_modules.fashion_mnist.FashionMNISTDataModule
  batch_size: 256
metric: [val_acc, parameters]
direction: [maximize, minimize]
max_epochs: 6
search_space:
  module.learning_rate: {type: loguniform, low: 1e-4, high: 3e-2}
  module.hidden_units: {type: int, low: 8, high: 256, log: true}
