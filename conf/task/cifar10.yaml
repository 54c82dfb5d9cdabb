name: cifar10
module:
  _target_: lightning_modules.cifar10.ResNet18
  optimizer:
    _target_: torch.optim.SGD
    _partial_: true
  schedule_epochs: 60
  target_accuracy: null  # Such as 0.94, to end a run that reaches it.
datamodule:
  _target_: lightning_modules.cifar10.CIFAR10DataModule
  data_dir: null
metric: val_acc
direction: maximize
max_epochs: 60
targets: [0.90, 0.94]
predict: lightning_modules.classifier.predict
search_space:
  module:
    optimizer:
      _target_: {choices: [torch.optim.SGD, torch.optim.AdamW]}
      lr: {type: loguniform, low: 1e-4, high: 0.5}
      weight_decay: {type: loguniform, low: 1e-5, high: 1e-1}
      momentum:
        type: float
        low: 0.5
        high: 0.99
        when: {module.optimizer._target_: torch.optim.SGD}
