_target_: regression.NetWithOptimizer
features: ${data.features}
width: 4
token: ${oc.env:DATA_LICENCE}
optimizer:
  _target_: torch.optim.Adam
  _partial_: true
  lr: 0.01
