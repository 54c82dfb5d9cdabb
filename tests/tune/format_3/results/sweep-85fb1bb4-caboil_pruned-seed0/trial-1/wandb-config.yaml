lr:
  value: 0.02564298894276157
wandb_version: 1
