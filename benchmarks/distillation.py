"""100 MNIST images and their labels, learnt by Adam through a dense NTK in float32."""

import time
from pathlib import Path

import numpy as np
import torch
from harness import Row, Skipped

import tangentkit as tk
from tangentkit import layers as L
from tangentkit.torch import KernelModule

_CLASSES, _PER_CLASS, _VALIDATION = 10, 10, 10_000
_MODEL = tk.Sequential(L.Dense(2**0.5, 0.1), L.Relu(), L.Dense(2**0.5, 0.1))
RIDGE, _STEPS, _BATCH, _RATE = 1e-4, 3000, 2000, 0.04


def add_arguments(parser):
    parser.add_argument("--mnist", type=Path, metavar="FILE", help="NPZ of X, y, X_test, y_test")


def predict(kernel, images, labels, X):
    K = kernel(images)
    K = K + RIDGE * K.diagonal().mean() * torch.eye(len(K))
    return kernel(X, images) @ torch.linalg.solve(K, labels)


def distil(kernel, X, classes, steps=_STEPS, batch=_BATCH, rate=_RATE):
    torch.manual_seed(0)
    y = torch.eye(_CLASSES)[classes] - 1 / _CLASSES
    first = torch.cat([torch.where(classes == each)[0][:_PER_CLASS] for each in range(_CLASSES)])
    images, labels = X[first].requires_grad_(), y[first].requires_grad_()
    optimizer = torch.optim.Adam([images, labels], rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        rows = torch.randint(len(X), (batch,))
        optimizer.zero_grad()
        (predict(kernel, images, labels, X[rows]) - y[rows]).square().sum(1).mean().backward()
        optimizer.step()
        schedule.step()
    return images.detach(), labels.detach()
