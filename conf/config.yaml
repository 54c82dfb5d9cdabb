defaults:
  - task: null
  - method: caboil_pruned
  - _self_
  - override hydra/help: tuning
  - override hydra/job_logging: none

seed: 0
n_trials: null  # 40, or no limit if there is a budget or a timeout.
budget: null  # Summed device time: 90, 45m or 2h.
timeout: null  # Wall-clock time of this command, in the same forms.
trial_timeout: null  # Wall-clock time after which a trial fails, in the same forms.
tolerance: null  # End once spending as much again is unlikely to gain more than this.
workers: 1  # Trials at a time.
workers_per_gpu: 1  # How many of them may share a GPU.
devices: 1  # Devices for each trial.
baseline: null  # First train the task as it is written. With null, only caboil_pruned does.
warm_start: null  # Earlier studies: a name, a results folder, a storage URL, or a list of them.
same_code: false  # With true, the study goes on after edits: nothing that matters has changed.
enqueue: null  # A configuration of your own, or a list of them, to be trained in full.
confirm: 0  # Fresh seeds under which the best few configurations are trained again.
pause: false  # With true, under caboil_pruned, a stopped run is saved and may go on later.
checkpoint_every: 5m  # The most training that a killed trial loses. With null, all of it.
checkpoint_space: 5GB  # For all files of runs that may go on. With null, no limit.
results_dir: results
storage: null  # SQLite, studies.db in results_dir.
heartbeat: 10  # Seconds. A trial that misses three has lost its worker.
trial_mode: false
wandb:
  mode: disabled
  entity: null
  project: optuna-caboil

hydra:
  # A study's own folder holds all that a run leaves, so Hydra makes none.
  run:
    dir: .
  output_subdir: null
  sweep:
    dir: ${results_dir}/sweeps/${now:%Y-%m-%d_%H-%M-%S}
    subdir: .
  job:
    name: caboil-tune
