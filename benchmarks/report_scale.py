"""Time ``caboil-report`` on 40 studies of 400 trials, and on a quarter of that.

    python -m benchmarks.report_scale

The studies are copies of a generated one: only their size matters here, and none is a result.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import optuna
import sqlalchemy
from optuna.distributions import FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.analysis import write_report
from optuna_caboil.study import keys

_METHODS = ("first", "second")
_EPOCHS = 10
_SPACE = {"rate": FloatDistribution(1e-4, 0.1, log=True), "width": IntDistribution(50, 400)}


def generate_trial(random: np.random.Generator) -> FrozenTrial:
    """A trial with all that the application stores: a curve, epoch rows and a confusion matrix."""
    rate, width = 10 ** random.uniform(-4, -1), int(random.integers(50, 401))
    length = _EPOCHS if random.random() < 0.4 else int(random.integers(1, _EPOCHS))
    ceiling = 0.89 - 0.02 * (np.log10(rate) + 3) ** 2 - 1 / width
    curve = {e: ceiling - 0.06 / e + random.normal(0, 0.003) for e in range(1, length + 1)}
    cost = length * width / 150 * random.lognormal(0, 0.1)
    epochs = [
        {"epoch": e, "train_loss": 2 * (1 - y), "epoch_seconds": cost / length}
        | {"learning_rate": rate, "grad_norm": 1 / e, "val_loss": 3 * (1 - y), "accuracy": y}
        for e, y in curve.items()
    ]
    matrix = random.integers(0, 30, (10, 10)) + 850 * np.eye(10, dtype=int)
    attrs = {
        keys.COST: cost,
        keys.PREDICTED_COST: cost * random.lognormal(0, 0.2),
        keys.PREDICTED_COST_STD: 0.2 * cost,
        keys.THINK_SECONDS: random.uniform(0.05, 0.2),
    }
    finished = length == _EPOCHS
    reason = {keys.STOP_REASON: "Going on would buy less improvement per cost than a new run."}
    return optuna.trial.create_trial(
        state=TrialState.COMPLETE if finished else TrialState.PRUNED,
        value=max(curve.values()),
        params={"rate": rate, "width": width},
        distributions=dict(_SPACE),
        intermediate_values=curve,
        user_attrs=attrs if finished else attrs | reason,
        system_attrs={
            keys.EPOCHS: epochs,
            keys.CONFUSION: {"epoch": length, "matrix": matrix.tolist()},
        },
    )


def generate_study(trials: int) -> optuna.storages.RDBStorage:
    storage = optuna.storages.RDBStorage("sqlite://")
    study = optuna.create_study(storage=storage, study_name="first-seed0", direction="maximize")
    study.set_user_attr("metric", "accuracy")
    study.set_user_attr("targets", [0.85, 0.88, 0.89])
    random = np.random.default_rng(0)
    study.add_trials(generate_trial(random) for _ in range(trials))
    return storage


def store_copies(storage: optuna.storages.RDBStorage, copies: int, folder: Path) -> None:
    """Copy the study row by row, since adding 16,000 trials through Optuna takes five minutes."""
    folder.mkdir()
    with storage.engine.connect() as connection:
        connection.exec_driver_sql("VACUUM INTO ?", (str(folder / "studies.db"),))
    engine = sqlalchemy.create_engine(f"sqlite:///{folder / 'studies.db'}")
    schema = sqlalchemy.MetaData()
    schema.reflect(engine)
    with engine.begin() as connection:
        for table in schema.sorted_tables:
            rows = connection.execute(table.select()).mappings().all()
            if not rows or not {"study_id", "trial_id"} & set(table.columns.keys()):
                continue
            for copy in range(1, copies):
                name = f"{_METHODS[copy % 2]}-seed{copy // 2}"
                renamed = {"study_name": name} if table.name == "studies" else {}
                connection.execute(table.insert(), [_shifted(row, copy) | renamed for row in rows])


def _shifted(row: sqlalchemy.RowMapping, copy: int) -> dict:
    return {key: v + copy * 10**7 if key.endswith("_id") else v for key, v in row.items()}


def measure(folder: Path) -> tuple[float, float]:
    """The processor seconds that a report takes, and its page's size in MB."""
    start = time.process_time()
    page = write_report(folder, folder / "report")[-1]
    return time.process_time() - start, page.stat().st_size / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=40)
    parser.add_argument("--trials", type=int, default=400)
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sizes = (max(options.studies // 4, 1), options.studies)
    storage = generate_study(options.trials)
    seconds = []
    with tempfile.TemporaryDirectory() as scratch:
        for index, studies in enumerate(sizes):
            folder = Path(scratch, str(index))
            store_copies(storage, studies, folder)
            taken, megabytes = measure(folder)
            seconds.append(taken)
            print(
                f"{studies} studies of {options.trials} trials: {taken:.1f} s, {megabytes:.1f} MB"
            )
    print(
        f"{sizes[1] / sizes[0]:.1f} times the size took {seconds[1] / seconds[0]:.1f} times as long"
    )


if __name__ == "__main__":
    main()
