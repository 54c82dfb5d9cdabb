name: modular
module:
  _target_: lightning_modules.modular.ModularAddition
datamodule:
  _target_: lightning_modules.modular.ModularAdditionDataModule
metric: val_acc
direction: maximize
max_epochs: 200
targets: [0.99]
search_space:
  module:
    optimizer: {choices: [adam, adamw, sgd, rmsprop]}
    learning_rate: {type: loguniform, low: 1e-4, high: 1e-1}
    weight_decay: {type: loguniform, low: 1e-3, high: 10}
    width: {type: int, low: 64, high: 256, log: true}
