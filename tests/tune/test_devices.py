"""Who gets which GPU. Only the arithmetic is tested: no GPU is needed or used."""

import os
from dataclasses import replace

import hydra
import pytest
import torch

from optuna_caboil.tune import conf_files
from optuna_caboil.tune.devices import Hardware, claim_gpus, jobs_that_fit, place
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.settings import read_settings


@pytest.fixture
def settings(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7, 5,GPU-ab,1")
    with hydra.initialize_config_module(conf_files.PACKAGE, version_base="1.3"):
        return read_settings(hydra.compose("config", ["task=modular"]))


def test_workers_get_their_own_visible_gpus_and_share_of_the_cores(settings):
    hardware = replace(Hardware.detect(), cores=16)
    placement = place(replace(settings, workers=2, devices=2), hardware)
    assert placement.accelerator == "cuda"
    assert placement.environments == [
        {"CUDA_VISIBLE_DEVICES": "7,5", "OMP_NUM_THREADS": "4"},
        {"CUDA_VISIBLE_DEVICES": "GPU-ab,1", "OMP_NUM_THREADS": "4"},
    ]


def test_without_gpus_workers_share_the_cores(settings):
    placement = place(replace(settings, workers=3), Hardware([], cores=8))
    assert placement.accelerator == "cpu"
    assert placement.environments == [{"OMP_NUM_THREADS": "2"}] * 3


@pytest.mark.parametrize(("workers", "devices"), [(5, 1), (1, 5), (3, 2)])
def test_more_gpus_than_exist(settings, workers, devices):
    with pytest.raises(TuneError, match=f"need {workers * devices}, but 4 can be seen"):
        place(replace(settings, workers=workers, devices=devices), Hardware.detect())


def test_the_processes_of_a_parallel_sweep_claim_different_gpus(settings, tmp_path, monkeypatch):
    visible, claims, locks = os.environ["CUDA_VISIBLE_DEVICES"], [], []
    for _ in range(jobs_that_fit(2)):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        locks.append(claim_gpus.__wrapped__(tmp_path, 2))
        claims.append(os.environ["CUDA_VISIBLE_DEVICES"])
    assert claims == ["7,5", "GPU-ab,1"]
