lr:
  value: 0.07014660533315634
wandb_version: 1
