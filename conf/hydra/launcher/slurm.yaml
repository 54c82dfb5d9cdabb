# One Slurm job for each job of a sweep. Add hydra.launcher.partition=NAME for your cluster.
defaults:
  - submitit_slurm

gpus_per_node: ${caboil.gpus:${workers},${devices},${workers_per_gpu}}
cpus_per_task: ${caboil.product:4,${workers},${devices}}
timeout_min: 240
max_num_timeout: 10  # A job that runs out of time is queued again, and its study goes on.
