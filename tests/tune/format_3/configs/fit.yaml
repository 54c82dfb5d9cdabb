model:
  lr: 0.01
trainer:
  accelerator: cpu
  max_epochs: 4
