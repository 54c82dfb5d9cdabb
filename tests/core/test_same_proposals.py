"""A seed gives the same proposals after a restart, behind a proxy, and as released."""

import json
import math
import socket
from contextlib import closing
from pathlib import Path

import pytest
from optuna.storages import GrpcStorageProxy, InMemoryStorage
from optuna.storages._grpc.server import make_server

from optuna_caboil import BOILSampler, CABOILPruner, CABOILSampler
from tests.core.problems import create, train


def objective(trial, fidelity):
    rate = trial.suggest_float("rate", 1e-4, 1, log=True)
    width = trial.suggest_int("width", 10, 400)
    bonus = 0.05 * (trial.suggest_categorical("kind", ["a", "b"]) == "b")
    top = math.exp(-((math.log10(rate) + 2.5) ** 2) / 3) * (1 - 5 / width) + bonus
    steps = trial.suggest_int("epochs", 1, 10) if fidelity else 10
    return train(trial, lambda step: top * (1 - 0.6 * math.exp(-step / 3)), steps, 1 + width / 100)


def proposals(sampler, fidelity, storage=None, stretches=(12,)):
    for n_trials in stretches:
        study = create(
            sampler(seed=4, fidelity=fidelity, n_startup_trials=3 if fidelity else None),
            None if fidelity else CABOILPruner(max_steps=10),
            storage=storage,
            study_name="same",
            load_if_exists=True,
        )
        study.optimize(lambda trial: objective(trial, fidelity), n_trials=n_trials)
    return [trial.params | {"last_step": trial.last_step} for trial in study.trials]


@pytest.mark.parametrize("sampler", [BOILSampler, CABOILSampler])
def test_the_published_method_proposes_what_the_first_release_did(sampler):
    # Written by the first release. Never regenerate it: the experiment rests on these proposals.
    released = json.loads(Path(__file__).with_name("published_proposals.json").read_text())
    # From the ninth on, that release's own proposals depend on how the processor rounds.
    expected = list(map(pytest.approx, released[sampler.__name__][:8]))
    assert proposals(sampler, "epochs", stretches=(8,)) == expected


@pytest.mark.parametrize("fidelity", [None, "epochs"])
@pytest.mark.slow
def test_restarts_change_nothing(fidelity, sqlite):
    restarted = proposals(CABOILSampler, fidelity, sqlite, stretches=(1, 6, 2, 3))
    assert restarted == proposals(CABOILSampler, fidelity)


@pytest.mark.parametrize("fidelity", [None, "epochs"])
@pytest.mark.slow
def test_optunas_grpc_proxy_changes_nothing(fidelity):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = make_server(InMemoryStorage(), "127.0.0.1", port)
    server.start()
    try:
        with closing(GrpcStorageProxy(host="127.0.0.1", port=port)) as proxy:
            proxied = proposals(CABOILSampler, fidelity, proxy, stretches=(5, 7))
    finally:
        server.stop(0)
    assert proxied == proposals(CABOILSampler, fidelity)
