"""Fine-tune a pretrained BERT to tell the topic of a quotation, with us and with the careful peer.

It needs `transformers`, the Hugging Face hub and Debian's `fortunes`. The same command resumes.
"""

import argparse
import copy
import json
import math
import zlib
from pathlib import Path

import numpy as np
import torch
import transformers
from optuna.trial import BaseTrial

from benchmarks import race
from benchmarks.protocol import Meter
from benchmarks.standings import markdown
from benchmarks.suites.task import Step, Task, Training
from benchmarks.tuners import TUNERS

_MODEL = "google/bert_uncased_L-2_H-128_A-2"
_TOPICS = ("art", "computers", "definitions", "men-women", "politics", "science", "sports", "work")
_EXAMPLES, _TRAINED, _TOKENS, _EPOCHS = 1120, 720, 24, 3
_RACERS, _BUDGETS = ("pruned", "tpe-halving"), (2, 5, 10)


class FineTuning(Task):
    """The score is minus the validation loss. A run costs 1, and its start a twentieth."""

    steps, unit, start_up = 6, 1.0, 0.05

    def __init__(self, fortunes: Path) -> None:
        files = [(fortunes / topic).read_text(errors="replace").split("\n%\n") for topic in _TOPICS]
        texts = [text for file in files for text in file[: _EXAMPLES // len(_TOPICS)]]
        order = np.random.default_rng(0).permutation(_EXAMPLES)
        self._labels = torch.from_numpy(order * len(_TOPICS) // _EXAMPLES)
        encoded = transformers.AutoTokenizer.from_pretrained(_MODEL)(
            [texts[index] for index in order], truncation=True, max_length=_TOKENS, padding=True
        )
        used, self._tokens = torch.tensor(encoded["input_ids"]).unique(return_inverse=True)
        torch.manual_seed(0)
        self._model = transformers.AutoModelForSequenceClassification.from_pretrained(
            _MODEL, num_labels=len(_TOPICS)
        )
        # The words that never occur would take most of the optimiser's time.
        words = self._model.get_input_embeddings().weight.detach()[used]
        self._model.set_input_embeddings(torch.nn.Embedding.from_pretrained(words, freeze=False))

    def train(self, trial: BaseTrial) -> Training:
        return self._run(
            trial.suggest_float("learning_rate", 1e-6, 3e-3, log=True),
            trial.suggest_int("batch_size", 8, 64, log=True),
            trial.suggest_float("weight_decay", 1e-4, 0.3, log=True),
            trial.suggest_float("warmup_ratio", 0, 0.3),
            trial.suggest_float("dropout", 0, 0.3),
        )

    def _run(self, rate: float, batch: int, decay: float, warm_up: float, drop: float) -> Training:
        torch.manual_seed(zlib.crc32(np.array([rate, batch, decay, warm_up, drop], "f4").tobytes()))
        model = copy.deepcopy(self._model)
        for layer in model.modules():
            if isinstance(layer, torch.nn.Dropout):
                layer.p = drop
        batches = [rows for _ in range(_EPOCHS) for rows in torch.randperm(_TRAINED).split(batch)]
        optimiser = torch.optim.AdamW(model.parameters(), rate, weight_decay=decay, fused=True)
        schedule = transformers.get_linear_schedule_with_warmup(
            optimiser, warm_up * len(batches), len(batches)
        )

        def loss(rows: torch.Tensor) -> torch.Tensor:
            tokens = self._tokens[rows]
            return model(tokens, attention_mask=tokens > 0, labels=self._labels[rows]).loss

        for step, some in enumerate(np.array_split(np.arange(len(batches)), self.steps), 1):
            model.train()
            for index in some:
                optimiser.zero_grad()
                loss(batches[index]).backward()
                optimiser.step()
                schedule.step()
            model.eval()
            with torch.no_grad():
                score = -loss(torch.arange(_TRAINED, _EXAMPLES)).item()
            yield Step(score, step / self.steps, step == self.steps)


def best_losses(task: Task, tuner: str, seed: int, out: Path) -> list[float]:
    """At each budget."""
    if not (path := out / f"{tuner}-{seed}.json").exists():
        meter = Meter(task, max(_BUDGETS))
        TUNERS[tuner].build(seed, task).search(meter)
        path.write_text(json.dumps(meter.events))
    moments, scores = np.array(json.loads(path.read_text())).T
    return [-np.nanmax(scores[moments <= budget]) for budget in _BUDGETS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fortunes", type=Path, default=Path("/usr/share/games/fortunes"))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("results/fine_tuning"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    race.quieten()
    task, seeds = FineTuning(args.fortunes), range(args.seeds)
    losses = np.array([[best_losses(task, name, s, args.out) for name in _RACERS] for s in seeds])
    rows = [["Tuner", *(f"Best loss, budget {budget}" for budget in _BUDGETS)]]
    for name, own in zip(_RACERS, losses.swapaxes(0, 1), strict=True):
        errors = own.std(axis=0, ddof=1) / math.sqrt(args.seeds)
        cells = (f"{m:.3f} ± {e:.3f}" for m, e in zip(own.mean(axis=0), errors, strict=True))
        rows.append([TUNERS[name].label, *cells])
    print(markdown(rows))


if __name__ == "__main__":
    main()
