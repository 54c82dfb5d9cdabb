# The jobs of a sweep side by side on this machine.
defaults:
  - joblib

n_jobs: ${caboil.jobs_that_fit:${workers},${devices}}  # As many as have a GPU, or else a core.
batch_size: 1
