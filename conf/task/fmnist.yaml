name: fmnist
module:
  _target_: lightning_modules.mlp.MLP
  activation: relu
datamodule:
  _target_: lightning_modules.fashion_mnist.FashionMNISTDataModule
  data_dir: null
metric: val_acc
direction: maximize
max_epochs: 10
targets: [0.85, 0.88, 0.89]
predict: lightning_modules.classifier.predict
search_space:
  module:
    learning_rate: {type: loguniform, low: 1e-4, high: 1e-1}
    hidden_units: {type: int, low: 50, high: 400}
