app_name: caboil-tune
header: ""
footer: ""
template: |-
  Tune the hyperparameters of a Lightning project or of any command, for as little compute as possible.

  Usage: caboil-tune [KEY=VALUE ...] -- YOUR COMMAND
         caboil-tune task=FILE.yaml [KEY=VALUE ...]

  Examples:
    caboil-tune -- python train.py --lr 3e-4       find the options, their ranges and the metric
    caboil-tune timeout=8h task.metric=val_acc task.search_space.dropout=null -- python train.py
    caboil-tune task=modular                       a built-in task: fmnist, modular or cifar10
    caboil-tune task=mine.yaml trial_mode=true     check your own task in seconds
    caboil-tune task=mine.yaml budget=2h workers=8
    caboil-tune task=mine.yaml warm_start=results  build on the studies in that folder
    caboil-tune task=mine.yaml confirm=5           check the best few under five fresh seeds
    caboil-tune -m task=fmnist 'seed=range(5)' method=caboil_pruned,tpe baseline=false
  Run the same command again to go on where it stopped.

  A task file for a script that takes --lr=0.01 and prints lines such as "val_loss: 0.31":
    command: python train.py --epochs 30
    metric: val_loss
    direction: minimize
    search_space:
      lr: {type: loguniform, low: 1e-5, high: 0.1}

  A task file for a LightningCLI project (for Hydra, write hydra_config: configs/train.yaml):
    lightning_cli: fit.yaml
    metric: val_loss
    direction: minimize
    search_space:
      optimizer.init_args.lr: tag(log, interval(1e-5, 0.1))

  A task file that lists the classes:
    module: {_target_: model.Net}
    datamodule: {_target_: data.Images, batch_size: 64}
    metric: val_loss
    direction: minimize
    max_epochs: 20
    search_space:
      module.lr: {type: loguniform, low: 1e-4, high: 1e-1}
      module.width: {type: int, low: 32, high: 512, log: true}
      module.activation: {choices: [relu, tanh]}

  Keys:
    method=NAME       caboil_pruned, caboil, boil, tpe, gp or random (now: ${method.name})
    method.kappa=K    how much to avoid runs of uncertain cost (1)
    n_trials=N        trials in the whole study (40, or no limit with a budget or timeout)
    budget=TIME       training time of the whole study, summed over devices: 90, 45m or 2h
                      (after --, with no other limit: ten times the first run)
    timeout=TIME      wall-clock time of this command, in the same forms
    trial_timeout=TIME  fail a trial that runs for longer, as one that hangs does
    tolerance=GAIN    end once spending as much again is unlikely to gain more in the metric
    seed=N            seeds the search and each trial's training (0); replaces best.yaml's seed
    workers=N         trials at a time, each on its own GPU or share of the cores (1)
    workers_per_gpu=N  how many workers may share a GPU (1)
    devices=N         devices for each trial, with DDP (1)
    baseline=BOOL     first train the task's own values (true under caboil_pruned, else false)
    warm_start=FROM   learn from earlier studies: a name, results folder or URL, or [A,B]
    same_code=true    go on with the study after an edit of your code that changes no score
    'enqueue={K: V}'  train these values in full; a running search takes them from a second terminal
    confirm=N         then train the best few under N fresh seeds, and choose by the mean (0)
    pause=true        under caboil_pruned, save stopped runs and go on with those that rank well
    checkpoint_every=TIME  save running trials, so that a kill loses no more (5m; null for never)
    checkpoint_space=SIZE  disk for the stopped runs that are likeliest to go on (5GB)
    results_dir=DIR   gets studies.db, and each study's best checkpoint and config (results)
    storage=URL       a PostgreSQL or SQLite database in place of studies.db
    heartbeat=S       seconds between a running trial's signs of life (10)
    trial_mode=true   a smoke run, kept apart from real studies
    wandb.mode=MODE   online, offline or disabled; also wandb.entity and wandb.project
    task.KEY=VALUE    change a key of the task, as in task.max_epochs=5

  -m sweeps over comma-separated values; add hydra/launcher=parallel or hydra/launcher=slurm.
  --cfg job prints the config, and --hydra-help lists Hydra's other flags.
