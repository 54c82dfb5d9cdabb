lr:
  value: 0.007127928680586686
wandb_version: 1
