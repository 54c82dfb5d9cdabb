"""The stored format: every name that is written or read in a study.

Released names and meanings never change without a new ``FORMAT_VERSION`` and a migration.
"""

# A study is marked with the oldest format that holds it, so older releases can still share it.
FIRST_FORMAT = 1
FORMAT_WITH_RESUMED_RUNS = 2  # It adds CONTINUES. All that format 1 stores keeps its meaning.
FORMAT_WITH_OBJECTIVES = 3  # It adds REPORT, for studies with several objectives.
FORMAT_VERSION = FORMAT_WITH_OBJECTIVES  # The newest that this release reads.

# Study system attributes.
STUDY_FORMAT = "caboil:format_version"
STUDY_BUDGET = "caboil:budget"

# Trial user attributes. The numbers are always floats, or optuna-dashboard would not sort them.
COST = "cost"
COST_SOURCE = "cost_source"
PREDICTED_COST = "predicted_cost"  # Median cost of the run as planned, in the unit of COST.
PREDICTED_COST_STD = "predicted_cost_std"  # Standard deviation, in the same unit.
ACQUISITION_VALUE = "acquisition_value"
THINK_SECONDS = "think_seconds"
STOP_REASON = "stop_reason"
RESUMED_FROM = "resumed_from"  # CONTINUES again, once the objective has been told.

# Values of COST_SOURCE.
FROM_OBJECTIVE = "objective"
FROM_CLOCK = "clock"
UNKNOWN = "unknown"

# Trial system attribute: what the sampler meant the trial to be, for the pruner and other workers.
PLAN = "caboil:plan"

# Trial system attribute of the trial that runs the user's own values: those values by name, which
# may lie outside the search space.
BASELINE = "caboil:baseline"

# Trial system attribute: a checksum of the default or earlier best trial that this one runs.
FIRST_TRIAL = "caboil:opening"

# Trial system attribute: the number of the trial whose checkpoint this one starts from. It is None
# if there was such a trial, but this one had to start afresh.
CONTINUES = "caboil:continues"

# Trial system attribute of a trial that was stopped with a checkpoint to resume. Only its presence
# counts: earlier releases stored a mapping there.
PAUSED = "caboil:paused"

# Trial system attribute of a trial that failed on Ctrl-C.
INTERRUPTED = "caboil:interrupted"

# Trial system attributes with which a restarted sampler goes on as an unbroken one would.
ORDER = "caboil:order"  # The parameters that were new to the study, as they were asked for.
FITS = "caboil:fits"  # The models' parameters that changed while this trial was planned.

# Trial system attributes, under Optuna's own names.
RETRY_HISTORY = "retry_history"  # The earlier attempts that a trial runs again.
FIRST_ATTEMPT = "failed_trial"
FIXED_PARAMS = "fixed_params"  # The values that it was enqueued with.

# The start of the names of trial system attributes that hold a step's values, if there are several
# objectives: a list, with None for what is not known yet. The name ends in the step.
REPORT = "caboil:report:"

# The start of the names of trial system attributes in which Optuna keeps constraints.
CONSTRAINT = "constraints:"
CONSTRAINTS = "constraints"  # From a sampler's constraints_func, or from caboil-tune.

# Trial system attributes that EpochLog stores for reports.
EPOCHS = "caboil:epochs"  # One flat dict for each epoch.
CONFUSION = "caboil:confusion"  # {"epoch": n, "matrix": [[...]]}; rows are the true classes.

# The rest is stored by caboil-tune alone.

# Study system attributes.
STUDY_WIDEN = "caboil:tune:widen"  # The overrides that widen the ranges and start warm from it.
STUDY_HANDOVER = "caboil:tune:handover"  # By trial: the summary's rows of files and commands.
STUDY_RUNS_UNTIL = "caboil:tune:runs_until"  # A living command renews it before then. Else None.
STUDY_FULL_STEPS = "caboil:tune:full_steps"  # The step at which its full runs end.
STUDY_SERIES = "caboil:tune:series"  # Which of the numbers that its command gives are read.
STUDY_GAVE_UP = "caboil:tune:gave_up"
STUDY_CODE = "caboil:tune:code"  # Each source file's hash, as last seen.
STUDY_FOLDER_MARK = "caboil:tune:folder_mark"  # Its folder holds the same, in a file.
STUDY_SOURCES = "caboil:tune:sources"  # Hashes of the files that its runs name or read.
STUDY_FIRST_VERSION = "caboil:tune:first_version"  # Its task's fingerprint before any edit of code.
STUDY_WAS_IDLE = "caboil:tune:was_idle"  # It has ended once, as its options had no effect.
STUDY_TOKEN = "caboil:tune:study_id"  # Tells it from an earlier or distant study of the same name.

# Study user attributes.
TEST = "test"  # The winner's test metrics. A front has "test:N" for each row.
CONFIRMED = "confirmed"  # What runs under fresh seeds have shown, as in best.json.
SEEDED = "seeded"  # A key of CONFIRMED. False if the runs were plain repeats of a command.
CONFIRMS = "confirms"  # In a study of such runs, which is no search: the name of the search.
WINNERS = "winners"  # There too: each of the search's trials that has won so far.

# Trial user attributes, which the dashboard and a trial's other ranks see.
ERROR = "error"  # Why it failed, if its worker lived to tell.
TRAINING_SEED = "training_seed"
OWN_VALUES = "baseline"  # BASELINE again.
CONSTRAINED = "constrained"  # The metrics that have a limit, at its best step.
CONFIRMING = "rerun"  # Of a confirming run: its contender's "trial" and "params", "round", "seed".

# How STOP_REASON begins if the search's timeout stopped the trial.
TIMED_OUT = "timeout: the time is up"

# Trial system attributes.
WORKER = "caboil:tune:worker"  # Stored after the first heartbeat.
FINISHING_RUN = "caboil:tune:finishing_run"  # Never pruned.
TRAINED_WITH = "caboil:tune:trained_with"  # From earlier releases: a hash of its STUDY_CODE.
TAKES_UP = "caboil:tune:takes_up"  # Of a queued trial: the stopped one that it is to finish.
WAS_SAVED = "caboil:tune:was_saved"  # It got far enough to leave a checkpoint to go on from.
HAS_DIED = "caboil:tune:has_died"  # An attempt lost its worker since the run was last saved.
MAY_DRAW_OTHERWISE = "caboil:tune:may_draw_otherwise"  # It went on without a loader's randomness.
EXCESSES = "caboil:tune:excesses"  # From its second step on: each limit's least and most excess.
LOGS_LATE = "caboil:tune:logs_late:"  # Then a metric that the module logged after we measured it.
