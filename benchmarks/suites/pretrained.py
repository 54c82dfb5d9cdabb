"""Three pretrained models from the Hugging Face hub, each really fine-tuned on a little data."""

import copy
from abc import abstractmethod
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

from benchmarks.suites.datasets import fashion_images
from benchmarks.suites.drawn import Config, Drawn, between, seed_of
from benchmarks.suites.task import Step, Training


class FineTuning(Drawn):
    """The score is minus the validation loss. A run costs 1, and its start a twentieth."""

    steps, unit, start_up = 6, 1.0, 0.05
    epochs: int
    trained: int  # The first so many of the examples. The rest are for validation.
    examples: int

    @abstractmethod
    def new_model(self, config: Config) -> nn.Module: ...

    @abstractmethod
    def loss(self, model: nn.Module, rows: torch.Tensor) -> torch.Tensor: ...

    def new_optimiser(self, model: nn.Module, config: Config) -> torch.optim.Optimizer:
        rate, decay = config["learning_rate"], config["weight_decay"]
        return torch.optim.AdamW(model.parameters(), rate, weight_decay=decay, fused=True)

    def run(self, searched: Config, seed: int | None = None) -> Training:
        torch.manual_seed(seed_of(searched) if seed is None else seed)
        model, size = self.new_model(searched), int(searched["batch_size"])
        batches = [b for _ in range(self.epochs) for b in torch.randperm(self.trained).split(size)]
        optimiser = self.new_optimiser(model, searched)
        schedule = transformers.get_linear_schedule_with_warmup(
            optimiser, searched.get("warmup_ratio", 0) * len(batches), len(batches)
        )
        for step, some in enumerate(np.array_split(np.arange(len(batches)), self.steps), 1):
            model.train()
            for index in some:
                optimiser.zero_grad()
                self.loss(model, batches[index]).backward()
                optimiser.step()
                schedule.step()
            model.eval()
            with torch.no_grad():
                score = -self.loss(model, torch.arange(self.trained, self.examples)).item()
            yield Step(score, step / self.steps, step == self.steps)


def _fortunes(folder: Path, topic: str) -> list[str]:
    return (folder / topic).read_text(errors="replace").split("\n%\n")


class Topics(FineTuning):
    """All of Google's two-layer BERT learns to tell the topic of a quotation."""

    _MODEL = "google/bert_uncased_L-2_H-128_A-2"
    _TOPICS = "art computers definitions men-women politics science sports work"
    _TOKENS = 24
    epochs, trained, examples = 3, 720, 1120

    def __init__(self, fortunes: Path) -> None:
        self.space = {
            "learning_rate": between(1e-6, 3e-3),
            "batch_size": between(8, 64, "int"),
            "weight_decay": between(1e-4, 0.3),
            "warmup_ratio": between(0, 0.3, log=False),
            "dropout": between(0, 0.3, log=False),
        }
        topics = self._TOPICS.split()
        each, order = (
            self.examples // len(topics),
            np.random.default_rng(0).permutation(self.examples),
        )
        texts = [text for topic in topics for text in _fortunes(fortunes, topic)[:each]]
        self._labels = torch.from_numpy(order // each)
        encoded = transformers.AutoTokenizer.from_pretrained(self._MODEL)(
            [texts[i] for i in order], truncation=True, max_length=self._TOKENS, padding=True
        )
        used, self._tokens = torch.tensor(encoded["input_ids"]).unique(return_inverse=True)
        torch.manual_seed(0)
        self._model = transformers.AutoModelForSequenceClassification.from_pretrained(
            self._MODEL, num_labels=len(topics)
        )
        # The words that never occur would take most of the optimiser's time.
        words = self._model.get_input_embeddings().weight.detach()[used]
        self._model.set_input_embeddings(nn.Embedding.from_pretrained(words, freeze=False))

    def new_model(self, config: Config) -> nn.Module:
        model = copy.deepcopy(self._model)
        for layer in model.modules():
            if isinstance(layer, nn.Dropout):
                layer.p = config["dropout"]
        return model

    def loss(self, model: nn.Module, rows: torch.Tensor) -> torch.Tensor:
        tokens = self._tokens[rows]
        return model(tokens, attention_mask=tokens > 0, labels=self._labels[rows]).loss


class Clothes(FineTuning):
    """ResNet-18, cut after its third stage, learns Fashion-MNIST with its top block and a new head.

    The layers below are frozen, so what they make of each image is computed once.
    """

    _MODEL = "timm/resnet18.a1_in1k"
    epochs, trained, examples = 3, 200, 320

    def __init__(self) -> None:
        self.space = {
            "learning_rate": between(1e-4, 1),
            "batch_size": between(16, 64, "int"),
            "momentum": between(0.5, 0.99, log=False),
            "weight_decay": between(1e-6, 1e-2),
            "dropout": between(0, 0.5, log=False),
        }
        resnet = torchvision.models.resnet18().eval()
        resnet.load_state_dict(load_file(hf_hub_download(self._MODEL, "model.safetensors")))
        frozen = nn.Sequential(*list(resnet.children())[:6], resnet.layer3[0])
        images, self._labels = fashion_images(self.examples)
        with torch.no_grad():
            self._features = frozen(images.reshape(-1, 1, 28, 28).expand(-1, 3, -1, -1))
        self._block = resnet.layer3[1]

    def new_model(self, config: Config) -> nn.Module:
        head = nn.Linear(self._features.shape[1], 10)
        pooled = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(config["dropout"])
        return nn.Sequential(copy.deepcopy(self._block), *pooled, head)

    def new_optimiser(self, model: nn.Module, config: Config) -> torch.optim.Optimizer:
        rate, momentum, decay = (config[n] for n in ("learning_rate", "momentum", "weight_decay"))
        return torch.optim.SGD(model.parameters(), rate, momentum, weight_decay=decay, fused=True)

    def loss(self, model: nn.Module, rows: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(model(self._features[rows]), self._labels[rows])


class StarTrek(FineTuning):
    """DistilGPT-2 learns to write Star Trek quotations, with LoRA on its last linear layer.

    What goes into that layer is computed once, and only the tokens of the text can be predicted.
    """

    _MODEL = "distilbert/distilgpt2"
    _TOKENS, _LORA_ALPHA = 32, 16
    epochs, trained, examples = 2, 72, 96

    def __init__(self, fortunes: Path) -> None:
        self.space = {
            "learning_rate": between(1e-5, 3e-2),
            "batch_size": between(4, 16, "int"),
            "lora_r": between(2, 32, "int"),
            "lora_dropout": between(0, 0.3, log=False),
            "weight_decay": between(1e-4, 0.3),
            "warmup_ratio": between(0, 0.3, log=False),
        }
        text = "\n".join(_fortunes(fortunes, "startrek"))
        ids = transformers.AutoTokenizer.from_pretrained(self._MODEL)(text, verbose=False).input_ids
        tokens = torch.tensor(ids).unfold(0, self._TOKENS + 1, self._TOKENS)[: self.examples]
        gpt = transformers.AutoModel.from_pretrained(self._MODEL).requires_grad_(False)
        seen: list[torch.Tensor] = []
        for layer in (gpt.h[-1].mlp.c_proj, gpt.ln_f):
            layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        gpt(tokens[:, :-1])
        self._inputs, self._outputs = seen
        used, self._next = tokens[:, 1:].unique(return_inverse=True)
        self._words, self._norm = gpt.wte.weight[used], (gpt.ln_f.weight, gpt.ln_f.bias)

    def new_model(self, config: Config) -> nn.Module:
        rank = int(config["lora_r"])
        down = nn.Linear(self._inputs.shape[-1], rank, bias=False)
        up = nn.Linear(rank, self._outputs.shape[-1], bias=False)
        nn.init.zeros_(up.weight)
        return nn.Sequential(nn.Dropout(config["lora_dropout"]), down, up)

    def loss(self, model: nn.Module, rows: torch.Tensor) -> torch.Tensor:
        rank = model.get_parameter("2.weight").shape[1]
        states = self._outputs[rows] + self._LORA_ALPHA / rank * model(self._inputs[rows])
        logits = functional.layer_norm(states, states.shape[-1:], *self._norm) @ self._words.T
        return functional.cross_entropy(logits.flatten(0, 1), self._next[rows].flatten())
