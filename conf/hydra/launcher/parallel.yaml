# The jobs of a sweep side by side on this machine.
defaults:
  - joblib

# As many as have a GPU, or else a core.
n_jobs: ${caboil.jobs_that_fit:${workers},${devices},${workers_per_gpu}}
batch_size: 1
