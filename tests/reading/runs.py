"""Made-up runs, and a study that reads them. No process is started."""

import json

from optuna_caboil.tune.trial.reading import (
    Reading,
    Wanted,
    suggest_metric,
)

VALID, TRAIN = [0.9, 0.5, 0.4, 0.6], [0.3, 0.2, 0.1, 0.05]


def epochs(line, valid=VALID):
    """{e} is the epoch, {v} its validation score and {t} its training score."""
    return "".join(
        line.replace("{e}", str(e)).replace("{v}", str(v)).replace("{t}", str(t)) + "\n"
        for e, (v, t) in enumerate(zip(valid, TRAIN, strict=False), 1)
    )


class Study:
    """Reads one run after another, and passes the first one's choice on as a storage would."""

    def __init__(self, folder):
        self.folder, self.choice, self.runs = folder, None, 0

    def begin(self, *metrics, sign=-1, **options):
        self.runs += 1
        self.run = self.folder / f"trial-{self.runs}"
        self.run.mkdir()
        return Reading(Wanted(metrics, sign, **options), self.choice, self.run)

    def read(self, output, *metrics, **options):
        reading, steps = self.begin(*metrics, **options), []
        for event in output.splitlines(keepends=True) if isinstance(output, str) else output:
            if isinstance(event, str):
                reading.add_output(0, event.encode())
            else:
                reading.add_logged(event)
            steps += reading.steps()
        result = reading.end(is_whole=True)
        self.choice = self.choice or json.loads(json.dumps(result.choice))
        self.early, self.steps = len(steps), [*steps, *result.steps]
        self.curve = [step.values[metrics[0]] for step in self.steps]
        return result

    def suggest(self, output, metric=None):
        reading = self.begin()
        reading.add_output(0, output.encode())
        reading.close()
        return suggest_metric(self.run, metric, None)


def logged(name, value, step=None, source="wandb", **more):
    return {"source": source, "values": {name: value}, "step": step, **more}
