_target_: regression.NetWithOptimizer
features: ${data.features}
width: 4
token: ${oc.env:DATA_LICENCE}
optimizer:
  _target_: torch.optim.Adam
  _partial_: true
  lr: 0.01
hub:
  token: ${oc.env:DATA_LICENCE}
  login: {_target_: builtins.print, _partial_: true, end: "${oc.env:DATA_LICENCE}"}
