"""The paper's networks in torch, written from its equations. Only the drawn weights are shared."""

import math

import numpy as np
import torch

import tangentkit as tk

MODELS = [
    tk.TwoLayer(),
    tk.TwoLayer(init_std=0.2),
    tk.TwoLayer(init_std=3.0, zero_output=True),
    tk.MLP(hidden_layers=0, bias_std=0.5, output_scale=2.0),
    tk.MLP(hidden_layers=1),
    tk.MLP(hidden_layers=1, bias_std=0.7, output_scale=0.4, zero_output=True),
    tk.MLP(hidden_layers=2),
    tk.MLP(hidden_layers=3, bias_std=0.3, output_scale=0.5),
    tk.MLP(hidden_layers=2, bias_std=0.3, zero_output=True),
    tk.MLP(hidden_layers=2, bias_std=0.3, frozen_layers=1, zero_output=True),
    tk.MLP(hidden_layers=2, frozen_layers=2),
    tk.MLP(hidden_layers=3, bias_std=0.2, frozen_layers=1),
]


def problem(n, d, k=1):
    """Return rows of roughly unit norm, and (n, k) labels."""
    rng = np.random.default_rng(0)
    return rng.standard_normal((n, d)) / math.sqrt(d), rng.standard_normal((n, k))


def parameters(network):
    return np.concatenate(
        [
            part.ravel()
            for chain in network._copies
            for layer in chain
            for part in (layer.matrix, layer.bias)
        ]
    )


def safe_rate(network, X):
    return 0.3 / np.linalg.eigvalsh(network.ntk()(X))[-1]


class Twin:
    def __init__(self, network):
        self.model, self.width = network.architecture, network.width
        self.copies = [
            [(torch.tensor(layer.matrix), torch.tensor(layer.bias)) for layer in chain]
            for chain in network._copies
        ]
        if isinstance(self.model, tk.TwoLayer):
            trained = [copy[0][0] for copy in self.copies]
        else:
            frozen = self.model.frozen_layers
            trained = [part for copy in self.copies for pair in copy[frozen:] for part in pair]
        self.trained = [part.requires_grad_() for part in trained]

    def __call__(self, X):
        outputs = [self._one_copy(copy, torch.tensor(X)) for copy in self.copies]
        return (outputs[0] - outputs[1]) / math.sqrt(2) if self.model.zero_output else outputs[0]

    def _one_copy(self, copy, x):
        if isinstance(self.model, tk.TwoLayer):
            return _relu(x @ copy[0][0].T) @ copy[1][0].T / math.sqrt(self.width)
        for weights, bias in copy[:-1]:
            x = math.sqrt(2 / self.width) * _relu(x @ weights.T + self.model.bias_std * bias)
        weights, bias = copy[-1]
        return self.model.output_scale * (x @ weights.T + self.model.bias_std * bias)

    def parameters(self):
        parts = [part for copy in self.copies for pair in copy for part in pair]
        return torch.cat([part.detach().ravel() for part in parts]).numpy()

    def ntk(self, X):
        outputs = self(X)
        rows = [
            torch.cat([g.ravel() for g in torch.autograd.grad(u, self.trained, retain_graph=True)])
            for u in outputs.ravel()
        ]
        jacobian = torch.stack(rows).reshape(len(X), -1).numpy()
        return jacobian @ jacobian.T / outputs.shape[1]

    def train(self, X, y, learning_rate, n_steps):
        """Train in place, and return the mse at steps 0 to `n_steps`."""
        losses = []
        for step in range(n_steps + 1):
            squares = (self(X) - torch.tensor(y)) ** 2
            losses.append(squares.mean().item())
            if step < n_steps:
                gradients = torch.autograd.grad(squares.sum() / 2, self.trained)
                for part, gradient in zip(self.trained, gradients, strict=True):
                    part.data -= learning_rate * gradient
        return np.array(losses)


def _relu(signals):
    return signals * (signals >= 0)  # The paper's derivative at zero is 1, and torch's is 0.
