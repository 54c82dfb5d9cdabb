"""What the words around a number say of it."""

import functools
import re
from collections.abc import Iterable

TRAINING, VALIDATION, TEST = "train", "val", "test"
END = "end"  # Of a heading that says that the training is over.

_ROLES = {
    TRAINING: "train training trn tr learn",
    VALIDATION: "val valid validation validating validate eval evaluation evaluating evaluate dev "
    "vali vld holdout cv oof",
    TEST: "test testing tst te",
}
_ROLE_OF = {word: role for role, words in _ROLES.items() for word in words.split()}

# Marks of a number that is derived from the model's present score, or is another model's.
BEST, SPREAD, COPY, INITIAL = "best", "spread", "copy", "initial"
_MARKS_IN_A_NAME = {
    BEST: "best max min highest lowest maximum minimum",
    SPREAD: "std stdev stddev stderr sem var variance deviation target threshold",
}
_MARKS_IN_A_LINE = {COPY: "ema swa smoothed", INITIAL: "initial untrained sanity"}


_remembered = functools.lru_cache(maxsize=4096)  # The same names come on every line.


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


MEANS = _words("mean average avg averaged overall")
FOLDS = _words("fold split seed repeat")
EPOCHS = _words("epoch ep")
_STEPS = _words("step steps iter iteration it round batch episode updates timesteps")
_COUNTERS = FOLDS | EPOCHS | _STEPS
# A line may have these in one epoch and not in the next.
REMARKS = _words("new best improved improvement saving saved save checkpoint model")
SETTINGS = _words("namespace args arguments config settings hparams lr learning_rate seed epochs")
DATES = _words("jan feb mar apr may jun jul aug sep oct nov dec mon tue wed thu fri sat sun am pm")

LOSSES = _words("loss logloss mlogloss nll ppl perplexity bpc bpb entropy cost")
RETURNS = _words("return returns reward rewards rew")
_ERRORS = _words("error err merror mse rmse rmsle mae mape wer cer fid l1 l2")
_MERITS = _words(
    "acc accuracy top1 f1 auc auroc aucpr auprc map ap iou miou dice bleu rouge rougel psnr ssim "
    "ndcg mrr r2 mcc correlation pearson spearman spearmanr kappa success"
)
_SECONDARY = _words("precision recall prec top5 ppl perplexity entropy")
_NO_SCORES = _words(
    "time runtime sec second seconds samples size len length lr tokens num count scale weight coef "
    "interval every freq iters"
)


@_remembered
def tokens(name: str) -> tuple[str, ...]:
    """``eval/meanReward`` has eval, mean and reward."""
    return tuple(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower()))


def role_in(words: Iterable[str]) -> str:
    """Which data they speak of. Of several, the last counts."""
    return next((_ROLE_OF[word] for word in reversed([*words]) if word in _ROLE_OF), "")


def role_of(text: str) -> str:
    return role_in(tokens(text))


@_remembered
def marks_in(name: str, before: tuple[str, ...]) -> tuple[str, ...]:
    own = {*tokens(name), *["best"] * ("far" in before[-3:])}  # As in "best so far: loss 0.3".
    places = ((_MARKS_IN_A_NAME, own), (_MARKS_IN_A_LINE, own.union(before)))
    return tuple(
        mark for marks, words in places for mark in marks if words.intersection(marks[mark].split())
    )


def is_file(source: str) -> bool:
    """Of the sources of logged values, only a file's name has a suffix."""
    return "." in source


@_remembered
def is_counter(name: str) -> bool:
    return not _COUNTERS.isdisjoint(tokens(name)[-1:]) and not sign_of(name) and "per" not in name


def may_be_a_score(name: str) -> bool:
    return bool(sign_of(name) or role_of(name)) or "score" in tokens(name)


def is_no_score(name: str) -> bool:
    return is_counter(name) or not _NO_SCORES.isdisjoint(tokens(name))


@_remembered
def sign_of(name: str) -> int:
    """1 if more of it is better, -1 if less is, and 0 if the name does not tell."""
    words = {variant for word in tokens(name) for variant in (word, word.rstrip("0123456789"))}
    if words & {"neg", "negative"} or words & _NO_SCORES:
        return 0
    if words & (LOSSES | _ERRORS):  # First, as a dice loss is a loss.
        return -1
    return int(bool(words & (_MERITS | RETURNS | _SECONDARY)))


def standing_of(name: str) -> int:
    """Of a script's scores, people quote the one for which this is highest."""
    words = set(tokens(name))
    if not sign_of(name):
        return 0
    if words & _SECONDARY or "5" in words:
        return 1
    # A loss changes with what is searched, such as the label smoothing, and an accuracy does not.
    return 2 if words & LOSSES else 3
