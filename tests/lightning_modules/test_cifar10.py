import functools
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from lightning_modules import cifar10
from lightning_modules.cifar10 import CIFAR10DataModule, ResNet18
from tests.lightning.toys import make_trainer

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

# One channel marks the image and two hold its coordinates, so that moves can be read off.
ROWS, COLUMNS = np.indices((32, 32))
IMAGE = np.stack([np.full((32, 32), 255), ROWS + 1, COLUMNS + 1]).astype(np.uint8)


def write_files(root, images_per_file):
    folder = root / "cifar-10-batches-py"
    folder.mkdir()
    for label, name in enumerate([f"data_batch_{n}" for n in range(1, 6)] + ["test_batch"]):
        data = np.tile(IMAGE.reshape(1, 3072), (images_per_file, 1))
        batch = {"data": data, "labels": [label] * images_per_file}
        (folder / name).write_bytes(pickle.dumps(batch, protocol=2))
    return folder


def to_bytes(images):
    mean, std = torch.tensor([cifar10._MEAN, cifar10._STD]).view(2, 3, 1, 1)
    return ((images * std + mean) * 255).round()


def test_evaluation_images_are_only_normalised(tmp_path):
    data = CIFAR10DataModule(write_files(tmp_path, 4))
    data.setup()
    ((images, labels),) = data.val_dataloader()
    assert labels.tolist() == [4, 4]
    assert (to_bytes(images) == torch.tensor(IMAGE)).all()
    assert [labels.tolist() for _, labels in data.test_dataloader()] == [[5] * 4]
    assert [len(labels) for _, labels in data.train_dataloader()] == [18]


def test_each_training_image_has_its_own_crop_flip_and_cutout(tmp_path):
    torch.manual_seed(0)
    write_files(tmp_path, 50)
    data = CIFAR10DataModule(tmp_path)
    data.setup()
    ((images, _),) = data.train_dataloader()
    row_shifts, flips, cutouts = set(), set(), set()
    for image, (marker, rows, columns) in zip(images, to_bytes(images).numpy(), strict=True):
        cutouts.add(int((image == 0).all(dim=0).sum()))
        shown = marker == 255
        (row_shift,) = set((rows - 1 - ROWS)[shown])
        flipped = len(set((columns - COLUMNS)[shown])) > 1
        (column_shift,) = set((columns - 1 - (31 - COLUMNS if flipped else COLUMNS))[shown])
        assert abs(column_shift) <= 4
        row_shifts.add(row_shift)
        flips.add(flipped)
    assert (row_shifts, flips) == (set(range(-4, 5)), {False, True})
    assert 8 * 8 <= min(cutouts) < max(cutouts) == 16 * 16


@pytest.mark.parametrize(("target", "epochs", "rate"), [(None, 2, 0), (0.0, 1, 0.005)])
def test_resnet_follows_its_schedule_and_stops_at_its_target(tmp_path, target, epochs, rate):
    optimizer = functools.partial(torch.optim.SGD, lr=0.01)
    model = ResNet18(optimizer, schedule_epochs=2, target_accuracy=target)
    trainer = make_trainer(max_epochs=2, limit_train_batches=1)
    trainer.fit(model, CIFAR10DataModule(write_files(tmp_path, 2), batch_size=2))
    assert sum(parameter.numel() for parameter in model.parameters()) == 11_173_962
    assert trainer.current_epoch == epochs
    assert trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(rate)


def test_missing_and_truncated_files_are_named(tmp_path):
    file = write_files(tmp_path, 2) / "data_batch_3"
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(ValueError, match="data_batch_3 is truncated"):
        CIFAR10DataModule(tmp_path).setup()
    file.unlink()
    with pytest.raises(FileNotFoundError, match="lacks CIFAR-10's data_batch_3"):
        CIFAR10DataModule(tmp_path).setup()


def test_a_failed_download_says_what_to_do(tmp_path, monkeypatch):
    def download(root, download):
        raise OSError("no network")

    monkeypatch.setattr(cifar10, "CIFAR10", download)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"no network.*set data_dir"):
        CIFAR10DataModule().prepare_data()


def test_a_job_never_sees_another_jobs_partial_download(tmp_path, monkeypatch):
    def download(root, download):
        folder = write_files(Path(root), 4)
        with pytest.raises(FileNotFoundError, match="lacks CIFAR-10's data_batch_1"):
            CIFAR10DataModule().setup()
        assert folder.is_relative_to(tmp_path)

    monkeypatch.setattr(cifar10, "CIFAR10", download)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    data = CIFAR10DataModule()
    data.prepare_data()
    data.setup()
    assert sum(len(labels) for _, labels in data.test_dataloader()) == 4
