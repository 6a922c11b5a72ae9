"""Stands for a user's own module. The kept pickles name it and its contents, so none may move."""

import torch

import tangentkit as tk


def cubic(x):
    return x + x**3 / 10


def cubic_slope(x):
    return 1 + 3 * x**2 / 10


class WithUnits(tk.NTKRegressor):
    def __init__(self, units):
        super().__init__(tk.TwoLayer())
        self.units = units

    def fit(self, X, y):
        self._notes = f"{len(y)} lengths in {self.units}"
        return super().fit(X, y)


class Watched(torch.nn.Module):
    """It will hold its own monitor, so that each refers to the other."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)
