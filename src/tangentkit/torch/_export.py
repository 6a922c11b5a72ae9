"""A built-in network as a `torch.nn.Module`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.pickling import Picklable, State
from tangentkit._base.validation import shown
from tangentkit._device.host import HOST
from tangentkit._layers import combinators, stack
from tangentkit._layers.conv import Conv
from tangentkit._layers.dense import Dense, PaperDense
from tangentkit._layers.inputs import input_spec
from tangentkit._layers.layer import Layer, Spec
from tangentkit._layers.pooling import Flatten
from tangentkit._layers.tape import Function, Linearized
from tangentkit._layers.weights import Weights
from tangentkit._layers.windows import Window
from tangentkit._models.network import Network
from tangentkit._models.stack_network import StackNetwork


def export(network: Network) -> nn.Module:
    """Return a built-in network as a float64 module with the same outputs and kernel.

    The module has its own copy of the weights, and frozen layers need no gradient. Like
    `network.predict`, it takes channels-last images and returns shape (n,) for one output. It takes
    any `mask` and `adjacency` as keywords. Its `Dropout` is PyTorch's, which `eval()` turns off.

    Parameters
    ----------
    network : Network
        From `model.build(...)`, or the `network` of a training run.
    """
    if not isinstance(network, StackNetwork):
        fix = "Make one with model.build(input_shape, width)."
        if isinstance(network, Network):
            fix = "A wrapped module is already in PyTorch: use its to_module()."
        raise TypeError(f"network must be a built-in network, but is {shown(network)}. {fix}")
    return ExportedNetwork(network._on(HOST)).to(network._device.name or "cpu")


class ExportedNetwork(Picklable, nn.Module):
    """The sum of its `copies`: one, or two under `zero_output`."""

    def __init__(self, network: StackNetwork) -> None:
        super().__init__()
        self.input_shape, self._read_as = network.input_shape, network._read_as
        layers, spec = network._layers, input_spec(network._layers, self.input_shape, network.width)
        self.layers = layers
        self.copies = nn.ModuleList(_modules(layers, spec, iter(each)) for each in network._copies)

    def forward(
        self, x: Tensor, mask: Tensor | None = None, adjacency: Tensor | None = None
    ) -> Tensor:
        if tuple(x.shape[1:]) != self.input_shape:
            raise InputError(
                f"The samples have shape {tuple(x.shape[1:])}, but the network takes shape "
                f"{self.input_shape}. Give one sample per row, with an image's channels last."
            )
        x = x.reshape(x.shape[0], *self._read_as).to(next(self.parameters()).dtype)
        if mask is None and adjacency is None:
            return torch.stack([copy(x) for copy in self.copies]).sum(0).squeeze(1)
        shapes = ("mask", mask, x.shape[:-1]), ("adjacency", adjacency, (*x.shape[:2], x.shape[1]))
        for name, given, shape in shapes:
            if given is not None and given.shape != shape:
                raise InputError(
                    f"{name} has shape {tuple(given.shape)}, but the samples need {tuple(shape)}."
                )
        if mask is not None:
            x, mask = torch.where(mask[..., None] > 0, x, 0), mask.to(x.dtype)
        adjacency = None if adjacency is None else adjacency.to(x.dtype)
        outputs = [
            stack.apply(self.layers, x, _AutogradTape(copy, mask, adjacency)).value
            for copy in self.copies
        ]
        return torch.stack(outputs).sum(0).squeeze(1)


def _modules(layers: stack.Stack, spec: Spec, weights: Iterator[Weights]) -> nn.Sequential:
    modules = nn.Sequential()
    for layer, inputs in zip(layers, stack.specs(layers, spec), strict=False):
        # These cases fix the names in `state_dict()`. Any layer would run by the last.
        windows = layer._windows(len(inputs.positions)) if type(layer) is Conv else []
        if isinstance(layer, Dense | PaperDense):
            modules.append(Affine(next(weights), None))
        elif len(windows) == 2 and windows[0] == windows[1]:
            modules.append(Affine(next(weights), windows[0]))
        elif isinstance(layer, combinators.Residual):
            modules.append(Residual(_modules(layer.layers, inputs, weights)))
        elif inputs.positions or not isinstance(layer, Flatten):
            own = [Affine(next(weights), None) for _ in layer._init(inputs)]
            modules.append(ExportedLayer(layer, own))
    return modules


class ExportedLayer(Picklable, nn.Module):
    """Runs a layer's own forward pass on tensors."""

    def __init__(self, layer: Layer, affines: Iterable[nn.Module] = ()) -> None:
        super().__init__()
        self.layer = layer
        for index, affine in enumerate(affines):
            self.add_module(str(index), affine)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer._apply(x, _AutogradTape(self)).value

    def extra_repr(self) -> str:
        return repr(self.layer)


class _AutogradTape:
    def __init__(
        self, module: nn.Module, mask: Tensor | None = None, adjacency: Tensor | None = None
    ) -> None:
        self._affines = (each for each in module.modules() if isinstance(each, Affine))
        self._training, self.mask, self.adjacency = module.training, mask, adjacency

    def affine(self, x: Tensor) -> Linearized:
        return Linearized(next(self._affines).on_patches(x), _left_to_autograd, _left_to_autograd)

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        return nn.functional.dropout(torch.ones_like(x), rate, self._training)

    def numpy_function(self, x: Tensor, function: Function, derivative: Function) -> Tensor:
        return _through_numpy(x, function, derivative)


def _left_to_autograd(vector: Tensor) -> NoReturn:
    raise NotImplementedError("PyTorch differentiates an exported network.")


class Affine(Picklable, nn.Module):
    """x ↦ weight_scale · linear(x) + bias_scale · bias. The scales set how fast each trains."""

    def __init__(self, layer: Weights, window: Window | None) -> None:
        super().__init__()
        self.weight_scale, self.bias_scale = layer.weight_scale, layer.bias_scale
        self.window = window
        weights, (fan_out, fan_in) = torch.tensor(layer.matrix), layer.matrix.shape
        # On the meta device, making a layer draws nothing from the user's random stream.
        self.linear: nn.Module = nn.Linear(fan_in, fan_out, bias=False, device="meta")
        if window:
            weights = weights.reshape(fan_out, window.size, window.size, -1).permute(0, 3, 1, 2)
            self.linear = nn.Conv2d(
                weights.shape[1], fan_out, window.size, window.stride, bias=False, device="meta"
            )
        self.linear.weight = nn.Parameter(weights.contiguous(), layer.trainable)
        self.bias = None
        if layer.bias_scale:
            self.bias = nn.Parameter(torch.tensor(layer.bias), layer.trainable)

    def _pack(self, attributes: State) -> State:
        window = attributes["window"]
        return attributes | {"window": window and (window.size, window.stride, window.padding)}

    def _unpack(self, state: State) -> None:
        super()._unpack(state | {"window": state["window"] and Window(*state["window"])})

    def forward(self, x: Tensor) -> Tensor:
        if not self.window:
            return self._scaled(self.linear(x))
        padded = self.window.pad(self.window.pad(x, 1), 2)
        return self._scaled(self.linear(padded.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))

    def on_patches(self, x: Tensor) -> Tensor:
        if not self.window:
            return self(x)
        filters: Any = self.linear.weight
        return self._scaled(x @ filters.permute(0, 2, 3, 1).flatten(1).T)

    def _scaled(self, x: Tensor) -> Tensor:
        x = self.weight_scale * x
        return x if self.bias is None else x + self.bias_scale * self.bias

    def extra_repr(self) -> str:
        return f"weight_scale={self.weight_scale:.4g}, bias_scale={self.bias_scale:.4g}"


class _NumpyFunction(torch.autograd.Function):
    """A NumPy function of each entry. Its slope counts as a constant in second derivatives."""

    @staticmethod
    def forward(x: Tensor, value: Callable[[Array], Array], slope: Any) -> Tensor:
        entries = value(x.detach().cpu().double().numpy())
        return torch.tensor(entries, dtype=x.dtype, device=x.device)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, _, ctx.slope = inputs
        ctx.save_for_backward(x)
        ctx.save_for_forward(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return _NumpyFunction.jvp(ctx, *gradients), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return tangents[0] * _through_numpy(ctx.saved_tensors[0].detach(), ctx.slope, None)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], *inputs: Any) -> Any:
        return _through_numpy(*inputs), in_dims[0]


_through_numpy: Callable[..., Tensor] = _NumpyFunction.apply


class Residual(Picklable, nn.Module):
    def __init__(self, branch: nn.Module) -> None:
        super().__init__()
        self.branch = branch

    def forward(self, x: Tensor) -> Tensor:
        added: Tensor = self.branch(x)
        return x + added
