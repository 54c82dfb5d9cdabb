wandb_version: 1
