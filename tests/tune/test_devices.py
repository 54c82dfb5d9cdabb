"""Who gets which GPU. Only the arithmetic is tested: no GPU is needed or used."""

from dataclasses import replace

import hydra
import pytest
import torch

from optuna_caboil.tune.config import conf_files
from optuna_caboil.tune.config.settings import read_settings
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.search import devices as gpu_sharing
from optuna_caboil.tune.search.devices import Hardware, jobs_that_fit, place


@pytest.fixture
def settings(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7, 5,GPU-ab,1")
    with hydra.initialize_config_module(conf_files.PACKAGE, version_base="1.3"):
        return read_settings(hydra.compose("config", ["task=modular"]))


def test_workers_get_their_own_visible_gpus_and_share_of_the_cores(settings):
    hardware = Hardware.detect()._replace(cores=16)
    placement = place(replace(settings, workers=2, devices=2), "auto", hardware)
    assert placement.accelerator == "cuda"
    assert placement.environments == [
        {"CUDA_VISIBLE_DEVICES": "7,5", "OMP_NUM_THREADS": "4"},
        {"CUDA_VISIBLE_DEVICES": "GPU-ab,1", "OMP_NUM_THREADS": "4"},
    ]


def test_without_gpus_workers_share_the_cores(settings):
    placement = place(replace(settings, workers=3), "auto", Hardware([], cores=8))
    assert placement.accelerator == "cpu"
    assert placement.environments == [{"OMP_NUM_THREADS": "2"}] * 3


@pytest.mark.parametrize(("workers", "devices"), [(5, 1), (1, 5), (3, 2)])
def test_more_gpus_than_exist(settings, workers, devices):
    with pytest.raises(TuneError, match=f"needs {workers * devices} GPUs, but 4 can be seen"):
        place(replace(settings, workers=workers, devices=devices), "auto", Hardware.detect())


def test_workers_share_gpus_in_turn_only_when_asked_to(settings):
    settings = replace(settings, workers=3, devices=2)
    with pytest.raises(TuneError, match="share with workers_per_gpu=2"):
        place(settings, "auto", Hardware.detect())
    placement = place(replace(settings, workers_per_gpu=2), "auto", Hardware.detect())
    gpus = [own["CUDA_VISIBLE_DEVICES"] for own in placement.environments]
    assert gpus == ["7,5", "GPU-ab,1", "7,5"]


def test_slurm_is_asked_only_for_the_gpus_that_are_shared(project):
    project.tune("--cfg=job")  # It registers the resolvers.
    sharing = ["hydra/launcher=slurm", "workers=5", "workers_per_gpu=2"]
    with hydra.initialize_config_module(conf_files.PACKAGE, version_base="1.3"):
        launcher = hydra.compose("config", sharing, return_hydra_config=True).hydra.launcher
    assert (launcher.gpus_per_node, launcher.cpus_per_task) == (3, 20)


def test_the_processes_of_a_parallel_sweep_claim_different_gpus(settings, tmp_path, monkeypatch):
    slots = [gpu_sharing._claim_slot.__wrapped__(tmp_path) for _ in range(jobs_that_fit(2, 2))]
    monkeypatch.setattr(gpu_sharing, "_claim_slot", lambda _: slots.pop(0))
    claims = [
        gpu_sharing.hardware_for(replace(settings, devices=2), tmp_path).gpus for _ in range(2)
    ]
    assert claims == [["7", "5"], ["GPU-ab", "1"]]


def test_on_rocm_hips_own_list_comes_first(settings, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "3,2,1,0")
    placement = place(replace(settings, workers=2), "auto", Hardware.detect())
    assert [own["HIP_VISIBLE_DEVICES"] for own in placement.environments] == ["3", "2"]


def test_each_mig_slice_takes_a_worker_though_the_driver_counts_one(settings, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-a,MIG-b")
    placement = place(replace(settings, workers=2), "auto", Hardware.detect(for_own_torch=True))
    assert [own["CUDA_VISIBLE_DEVICES"] for own in placement.environments] == ["MIG-a", "MIG-b"]
    with pytest.raises(TuneError, match="must be 1 on MIG"):
        place(replace(settings, devices=2), "auto", Hardware.detect())


@pytest.mark.parametrize(
    ("visible", "gpus"), [("2,3", ["2", "3"]), ("1,-1,0", ["1"]), ("NoDevFiles", []), ("", [])]
)
def test_our_own_torch_counts_only_if_it_is_to_train(monkeypatch, visible, gpus):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert (Hardware.detect().gpus, Hardware.detect(for_own_torch=True).gpus) == (gpus, [])


def test_without_the_variable_the_driver_is_asked(tmp_path, monkeypatch):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: A'; echo 'GPU 1: B'")
    tool.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert Hardware.detect().gpus == ["0", "1"]
