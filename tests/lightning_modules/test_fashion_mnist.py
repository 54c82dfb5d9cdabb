import gzip
import shutil
from pathlib import Path

import pytest
import torch
import torchvision.datasets
from torchvision.datasets.mnist import read_image_file, read_label_file

from lightning_modules import fashion_mnist
from lightning_modules.fashion_mnist import FashionMNISTDataModule
from lightning_modules.mlp import MLP
from tests.lightning.toys import make_trainer

DEBIAN = fashion_mnist._DEBIAN_DIR
needs_data = pytest.mark.skipif(not DEBIAN.exists(), reason="apt install dataset-fashion-mnist")
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    def download(root, download):
        raise RuntimeError("no network")

    monkeypatch.setattr(torchvision.datasets, "FashionMNIST", download)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def unpack(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for packed in DEBIAN.glob("*.gz"):
        (folder / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))


@needs_data
def test_the_mlp_learns_in_one_epoch():
    torch.manual_seed(0)
    model, data = MLP(hidden_units=50), FashionMNISTDataModule()
    trainer = make_trainer(max_epochs=1)
    trainer.fit(model, data)
    assert set(trainer.callback_metrics) == {"train_loss", "val_loss", "val_acc"}
    assert trainer.callback_metrics["val_acc"] > 0.8
    images, labels = map(torch.cat, zip(*data.test_dataloader(), strict=True))
    logits = model(images).detach()
    expected = {
        "test_loss": torch.nn.functional.cross_entropy(logits, labels).item(),
        "test_acc": (logits.argmax(dim=1) == labels).float().mean().item(),
    }
    assert trainer.test(model, data, verbose=False) == [pytest.approx(expected, abs=2e-4)]


@needs_data
def test_a_download_is_kept_and_read_as_torchvision_reads_it(tmp_path, monkeypatch):
    roots = []

    def download(root, download):
        roots.append(root)
        unpack(Path(root, "FashionMNIST", "raw"))

    monkeypatch.setattr(torchvision.datasets, "FashionMNIST", download)
    monkeypatch.setattr(fashion_mnist, "_DEBIAN_DIR", tmp_path / "absent")
    data = FashionMNISTDataModule(batch_size=10_000)
    data.prepare_data()
    data.setup()
    assert len(roots) == 1

    cache = tmp_path / "cache" / "optuna-caboil" / "fashion-mnist"
    ((images, labels),) = data.val_dataloader()
    expected = read_image_file(cache / "train-images-idx3-ubyte")[50_000:, None] / 255
    torch.testing.assert_close(images, (expected - 0.5) / 0.5)
    assert torch.equal(labels, read_label_file(cache / "train-labels-idx1-ubyte")[50_000:])
    assert (len(data.train_dataloader()), len(data.test_dataloader())) == (5, 1)


@needs_data
@pytest.mark.parametrize("name", ["train-images-idx3-ubyte.gz", "train-images-idx3-ubyte"])
def test_a_truncated_file_is_named(tmp_path, name):
    folder = shutil.copytree(DEBIAN, tmp_path / "FashionMNIST" / "raw")
    with (open if name.endswith(".gz") else gzip.open)(
        DEBIAN / "train-images-idx3-ubyte.gz", "rb"
    ) as file:
        (folder / name).write_bytes(file.read(1000))
    with pytest.raises(ValueError, match=f"{name} is truncated.* Replace or delete it"):
        FashionMNISTDataModule(tmp_path).setup()


def test_a_configured_folder_without_the_data_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError, match=f"not in {tmp_path}"):
        FashionMNISTDataModule(tmp_path).prepare_data()


def test_no_source_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr(fashion_mnist, "_DEBIAN_DIR", tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"no network.*apt install dataset-fashion-mnist"):
        FashionMNISTDataModule().prepare_data()


@pytest.mark.parametrize(("options", "norm"), [({}, 1), ({"gradient_clip_val": 0.25}, 0.25)])
def test_the_mlp_clips_its_gradient(options, norm):
    model = MLP(hidden_units=8)
    batch = 100 * torch.ones(2, 1, 28, 28), torch.tensor([0, 1])
    make_trainer(max_epochs=1, limit_val_batches=0, **options).fit(model, iter([batch]))
    gradient = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    assert gradient.norm() == pytest.approx(norm, rel=1e-4)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"activation must be one of .*'tanh'"):
        MLP(activation="gelu")
    with pytest.raises(ValueError, match="hidden_units"):
        MLP(hidden_units=0)
    with pytest.raises(ValueError, match="batch_size"):
        FashionMNISTDataModule(batch_size=0)
