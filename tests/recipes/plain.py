"""Training as a PyTorch user writes it."""

import numpy as np
import torch
from torch import nn
from transformers import get_scheduler

LOSSES = {
    "cross_entropy": nn.CrossEntropyLoss(),
    "binary_cross_entropy": nn.BCEWithLogitsLoss(),
    "mse": nn.MSELoss(),
}
SGD_RECIPES = [
    {},
    {"momentum": 0.9, "batch_size": 4, "schedule": "cosine", "warmup_steps": 3},
    {"momentum": 0.5, "weight_decay": 0.1, "batch_size": 20, "schedule": "linear"},
]
RECIPES = [
    *SGD_RECIPES,
    {"optimizer": "adam", "weight_decay": 0.1, "batch_size": 3, "random_state": 5},
    {
        "optimizer": "adamw",
        "weight_decay": 0.3,
        "warmup_steps": 4,
        "betas": (0.8, 0.9),
        "eps": 1e-3,
    },
]


def rows(n, seed=0):
    return np.random.default_rng(seed).normal(size=(n, 4))


def labels_for(loss, n):
    rng = np.random.default_rng(n)
    if loss == "cross_entropy":
        return rng.integers(3, size=n)
    return rng.normal(size=(n, 3)) if loss == "mse" else rng.integers(2, size=(n, 3)).astype(float)


def small_module():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3)).double()


def plain_loop(module, recipe, training, validation=None):
    """Return each curve at every step."""
    options = {"lr": recipe.learning_rate, "weight_decay": recipe.weight_decay}
    if recipe.optimizer == "sgd":
        kind, options["momentum"] = torch.optim.SGD, recipe.momentum
    else:
        kind = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
        options |= {"betas": recipe.betas, "eps": recipe.eps}
    optimizer = kind([each for each in module.parameters() if each.requires_grad], **options)
    name = recipe.schedule.replace("constant", "constant_with_warmup")
    scheduler = get_scheduler(name, optimizer, recipe.warmup_steps, recipe.steps)
    loss, curves = LOSSES[recipe.loss], {}
    sets = {"": training} | ({"validation_": validation} if validation else {})
    sets = {prefix: tuple(map(torch.as_tensor, pair)) for prefix, pair in sets.items()}

    def record():
        for prefix, (X, y) in sets.items():
            outputs = module(X).detach()
            right = outputs.argmax(1) == y if y.ndim == 1 else (outputs > 0) == (y > 0.5)
            curves.setdefault(f"{prefix}loss", []).append(loss(outputs, y).item())
            curves.setdefault(f"{prefix}accuracy", []).append(right.double().mean().item())

    record()
    X, y = sets[""]
    for batch in recipe.batches(len(y)):
        optimizer.zero_grad()
        loss(module(X[batch]), y[batch]).backward()
        optimizer.step()
        scheduler.step()
        record()
    return {name: np.array(curve) for name, curve in curves.items()}
