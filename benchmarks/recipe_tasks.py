"""Small classification tasks for sweeps: some to calibrate the rule on, and others to measure it.

Texts are WordNet's definitions, labelled with the category that its lexicographers gave them.
"""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from harness import Skipped, idx_training_set
from huggingface_hub import hf_hub_download
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

import tangentkit as tk

ROWS, STEPS, BATCH_SIZE, RATES = 200, 80, 16, 8
_PIXELS, _TOKENS = 48, 16
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# WordNet's numbers for animals, artefacts, foods and plants; and for verbs of change,
# communication, contact and motion.
_THINGS, _VERBS = (5, 6, 13, 20), (30, 32, 35, 38)


@dataclass
class Task:
    """The first `ROWS` rows train, and as many more validate. Rates are a factor 2.5 apart."""

    module: nn.Module
    X: object
    y: torch.Tensor
    optimizer: str
    lowest_rate: float

    def recipes(self):
        extra = {"momentum": 0.9} if self.optimizer == "sgd" else {}
        extra |= {"weight_decay": 0.01} if self.optimizer == "adamw" else {}
        return [
            tk.Recipe(rate, STEPS, optimizer=self.optimizer, batch_size=BATCH_SIZE, **extra)
            for rate in self.lowest_rate * 2.5 ** np.arange(RATES)
        ]

    def rows(self, rows):
        X = {k: v[rows] for k, v in self.X.items()} if isinstance(self.X, dict) else self.X[rows]
        return X, self.y[rows]

    @property
    def training(self):
        return self.rows(slice(ROWS))

    @property
    def validation(self):
        return self.rows(slice(ROWS, None))


def held_out(options):
    return {
        "ResNet-18, CIFAR-10, SGD": lambda: _resnet18(*_cifar(options), "sgd", 5e-5),
        "ResNet-18, Fashion-MNIST, AdamW": lambda: _resnet18(*_fashion(options), "adamw", 5e-6),
        "ResNet-18, Fashion-MNIST, SGD": lambda: _resnet18(*_fashion(options), "sgd", 5e-5),
        "MiniLM, things, AdamW": lambda: _minilm(options, _THINGS, False, 2e-6),
        "MiniLM with LoRA, things, AdamW": lambda: _minilm(options, _THINGS, True, 5e-5),
        "MiniLM with LoRA, verbs, AdamW": lambda: _minilm(options, _VERBS, True, 5e-5),
    }


def calibration(options):
    return {
        "MLP, digits, SGD": lambda: Task(_mlp(), *_digits(), "sgd", 2e-3),
        "MLP, digits, Adam": lambda: Task(_mlp(), *_digits(), "adam", 1e-4),
        "CNN, Fashion-MNIST, SGD": lambda: Task(_cnn(), *_fashion(options, 28), "sgd", 1e-3),
        "CNN, Fashion-MNIST, Adam": lambda: Task(_cnn(), *_fashion(options, 28), "adam", 1e-4),
        "ResNet-50's first half, CIFAR-10, SGD": lambda: _half_resnet50(options, "sgd", 2e-4),
        "ResNet-50's first half, CIFAR-10, AdamW": lambda: _half_resnet50(options, "adamw", 1e-5),
    }


def plain_run(task, recipe, module):
    """Train `module` in a plain loop. Only its steps and its last validation are timed."""
    parameters = [each for each in module.parameters() if each.requires_grad]
    kinds = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
    extra = {"momentum": recipe.momentum} if recipe.momentum else {}
    optimizer = kinds[recipe.optimizer](
        parameters, recipe.learning_rate, weight_decay=recipe.weight_decay, **extra
    )

    def logits(X):
        return module(**X).logits if isinstance(X, dict) else module(X)

    @torch.no_grad()
    def scores(X, y):
        outputs = logits(X)
        return functional.cross_entropy(outputs, y).item(), (outputs.argmax(1) == y).float().mean()

    losses, seconds = {0: scores(*task.training)[0]}, 0.0
    for step, rows in enumerate(recipe.batches(ROWS), 1):
        start, (X, y) = time.process_time(), task.rows(rows)
        optimizer.zero_grad()
        functional.cross_entropy(logits(X), y).backward()
        optimizer.step()
        seconds += time.process_time() - start
        halved = min(losses.values()) <= losses[0] / 2
        if step == STEPS or (step % (5 if step < 20 else 10) == 0 and not halved):
            losses[step] = scores(*task.training)[0]
    start = time.process_time()
    accuracy = float(scores(*task.validation)[1])
    return losses, accuracy, seconds + time.process_time() - start


def _drawn(*arrays):
    torch.manual_seed(0)  # The model that is built next gets its seed too.
    rows = np.random.default_rng(0).permutation(len(arrays[0]))[: 2 * ROWS]
    return [array[rows] for array in arrays]


def _images(X, y, pixels):
    X, y = map(torch.tensor, _drawn(X, y))
    X = functional.interpolate(X.permute(0, 3, 1, 2) / 255, pixels, mode="bilinear")
    return ((X - 0.45) / 0.225).expand(-1, 3, -1, -1).contiguous(), y.long()


def _cifar(options, pixels=_PIXELS):
    if options.cifar10_sample is None:
        raise Skipped("give --cifar10-sample; see --help")
    with np.load(options.cifar10_sample) as file:
        return _images(file["X"].reshape(-1, 32, 32, 3), file["y"], pixels)


def _fashion(options, pixels=_PIXELS):
    X, y = idx_training_set(options.fashion_mnist)
    return _images(X.reshape(-1, 28, 28, 1), y, pixels)


def _digits():
    X, y = _drawn(*load_digits(return_X_y=True))
    return torch.tensor(X / 16).float(), torch.tensor(y)


def _texts(options, categories):
    path = Path(options.wordnet, "data.verb" if categories == _VERBS else "data.noun")
    if not path.is_file():
        raise Skipped(f"{path} is missing; see --help")
    entries = [line for line in path.read_text().splitlines() if line[0] != " "]
    rng, texts, labels = np.random.default_rng(0), [], []
    for label, category in enumerate(categories):
        own = [
            line.partition("| ")[2].split(";")[0] for line in entries if int(line[9:11]) == category
        ]
        texts += rng.choice(own, ROWS, replace=False).tolist()
        labels += [label] * ROWS
    texts, labels = _drawn(np.array(texts), np.array(labels))
    encoded = AutoTokenizer.from_pretrained(_MINILM)(
        texts.tolist(), padding=True, truncation=True, max_length=_TOKENS, return_tensors="pt"
    )
    return dict(encoded), torch.tensor(labels)


def _minilm(options, categories, lora, rate):
    X, y = _texts(options, categories)
    module = AutoModelForSequenceClassification.from_pretrained(_MINILM, num_labels=len(categories))
    if lora:
        adapters = LoraConfig(task_type="SEQ_CLS", r=8, target_modules=["query", "value"])
        module = get_peft_model(module, adapters)
    return Task(module.eval(), X, y, "adamw", rate)


def _mlp():
    torch.manual_seed(0)
    hidden = nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(256, 10))


def _cnn():
    torch.manual_seed(0)
    first, second = nn.Conv2d(3, 16, 3, 2), nn.Conv2d(16, 32, 3, 2)
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Flatten(), nn.Linear(1152, 10))


def _half_resnet50(options, optimizer, rate):
    X, y = _cifar(options, 32)
    whole = AutoModel.from_pretrained("microsoft/resnet-50")
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)
    module = nn.Sequential(whole.embedder, *whole.encoder.stages[:2], *head)
    return Task(module.eval(), X, y, optimizer, rate)


class _Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = _normed(inputs, outputs, 3, stride)
        self.conv2, self.bn2 = _normed(outputs, outputs, 3, 1)
        self.downsample = nn.Sequential(
            *(_normed(inputs, outputs, 1, stride) if stride > 1 else ())
        )

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def _normed(inputs, outputs, size, stride):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


def resnet18(outputs):
    """Its layers are named as in the published weights, which it does not yet have."""
    module = nn.Sequential()
    module.conv1, module.bn1 = _normed(3, 64, 7, 2)
    module.relu, module.pool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    for index, width in enumerate((64, 128, 256, 512), 1):
        blocks = _Block(max(width // 2, 64), width), _Block(width, width)
        module.add_module(f"layer{index}", nn.Sequential(*blocks))
    module.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, outputs))
    return module


def _resnet18(X, y, optimizer, rate):
    module = resnet18(10)
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    module[:-1].load_state_dict({key: value for key, value in weights.items() if key[:3] != "fc."})
    return Task(module.eval(), X, y, optimizer, rate)
