"""100 MNIST images and their labels, learnt by Adam through a dense NTK in float32."""

import time

import numpy as np
import torch
from harness import Row, Skipped

import tangentkit as tk
from tangentkit import layers as L
from tangentkit.torch import KernelModule

_CLASSES, _PER_CLASS = 10, 10
_MODEL = tk.Sequential(L.Dense(2**0.5, 0.1), L.Relu(), L.Dense(2**0.5, 0.1))
RIDGE, _STEPS, _BATCH, _RATE = 1e-4, 3000, 2000, 0.04


def measure(options):
    if options.mnist is None:
        raise Skipped("give --mnist; see --help")
    with np.load(options.mnist) as file:
        X, classes, X_test, truth = (torch.tensor(file[k]) for k in ("X", "y", "X_test", "y_test"))
    X, X_test = (each.flatten(1).float() for each in (X, X_test))
    X, X_test = ((each - X.mean()) / X.std() for each in (X, X_test))
    kernel, start = KernelModule(_MODEL), time.process_time()
    learnt = distil(kernel, X, classes.long())
    detail = f"{_STEPS:,} steps on batches of {_BATCH:,}, {time.process_time() - start:.0f} CPU s"
    accuracy = (predict(kernel, *learnt, X_test).argmax(1) == truth).double().mean()
    yield Row("Accuracy on the test images", 100 * float(accuracy), "%", 96.5, None, detail, 4)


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
