"""Checks that a module is a fixed function of each row alone."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, listing
from tangentkit._base.namespace import to_numpy
from tangentkit._base.samples import AnySamples, Samples
from tangentkit.torch._calling import (
    Batch,
    Calling,
    OutputTypeError,
    as_rows,
    bytes_of_row,
    named_arrays,
    require_finite,
    rows_of,
)
from tangentkit.torch._graph import used_parameters
from tangentkit.torch._state import plain_attention, random_state, tensors_in

_PROBE_ROWS = 3
# Some layers draw numbers that they use only in training, so their draws get this many chances.
_REPEATS = 24
_BATCH = 'wrap(module, batch_norm="batch")'
_EVAL = f"Call module.eval() and wrap it again, with {_BATCH} if it trains batch normalisation."

# Each layer's description and output, in the order in which they finished.
_Trace = list[tuple[str, Tensor]]


def examine(
    module: nn.Module, samples: AnySamples, name: str, calling: Calling, by_batch: bool
) -> Calling:
    """Find how to call the module on such samples, and refuse it if it has no kernel.

    If it is analysed `by_batch`, its rows may depend on one another.
    """
    rows = _distinct_rows(samples)
    with _watching(module, partial(_refuse_batch_statistics, by_batch=by_batch), before=True):
        calling, outputs = _first_call(module, samples[rows], name, calling)
    if not used_parameters(outputs, set(map(id, module.parameters()))):
        raise InputError(
            "The module's output depends on no trainable parameters. Unfreeze those that it "
            "uses, and remove any detach() or no_grad() from its forward."
        )
    x = calling.tensors(samples[rows])
    require_finite(to_numpy(outputs), "output", name, rows)
    epsilon = max(torch.finfo(outputs.dtype).eps, *map(_epsilon, module.parameters()))
    calling = replace(calling, n_outputs=outputs.shape[1], needs_pairs=by_batch)
    with _zeros_filled(module) as any_filled:
        outputs = calling.outputs(module, x) if any_filled else outputs
        _require_repeatable(module, calling, x, outputs, epsilon)
        calling, alone = _alone(module, calling, rows_of(x, slice(-1, None)))
        if not by_batch:
            _require_independent_rows(module, calling, x, outputs, alone, epsilon)
    return calling


def same_outputs(module: nn.Module, calling: Calling, X: Samples, padded: Samples) -> bool:
    with _zeros_filled(module):
        outputs = calling.forward(module, calling.tensors(X)).detach()
        try:
            others = calling.outputs(module, calling.tensors(padded))
        except (IndexError, RuntimeError, ValueError):  # It takes no rows of that shape.
            return False
    epsilon = max(_epsilon(outputs), *map(_epsilon, module.parameters()))
    return bool(others.isfinite().all()) and not _differ(outputs, others, epsilon**0.5)


def _starts_at_zero(weights: Tensor) -> bool:
    if not weights.requires_grad or weights.layout != torch.strided or not weights.numel():
        return False
    return not (weights[(0,) * weights.ndim] or weights.any())  # The first entry usually tells.


@contextmanager
def _zeros_filled(module: nn.Module) -> Iterator[bool]:
    """Weights that start at zero hide what comes before them from the output, not the kernel."""
    zeros = [p for key, p in module.named_parameters() if "bias" not in key and _starts_at_zero(p)]
    try:
        for weights in zeros:
            weights.detach().uniform_(-0.1, 0.1)
        yield bool(zeros)
    finally:
        for weights in zeros:
            weights.detach().zero_()


def _alone(module: nn.Module, calling: Calling, row: Batch) -> tuple[Calling, Tensor]:
    """Learn whether the module takes a batch of one, and how much memory that needs."""
    with suppress(Exception):  # Unless the lone row is the cause, the pair raises it again.
        outputs, row_bytes = _measured(module, calling, row)
        if outputs.shape[1] == calling.n_outputs:
            return replace(calling, row_bytes=row_bytes), outputs
    calling = replace(calling, needs_pairs=True)
    outputs, row_bytes = _measured(module, calling, row)
    return replace(calling, row_bytes=row_bytes), outputs


def _distinct_rows(samples: AnySamples) -> Array:
    """Equal rows would hide a dependence between rows, so repeat one only if there are too few."""
    found: dict[bytes, int] = {}
    for row in range(len(samples)):
        found.setdefault(bytes_of_row(samples, row), row)
        if len(found) == _PROBE_ROWS:
            break
    return np.resize(list(found.values()), _PROBE_ROWS)


def _epsilon(tensor: Tensor) -> float:
    return torch.finfo(tensor.dtype).eps if tensor.is_floating_point() else 0.0


def _first_call(
    module: nn.Module, samples: AnySamples, name: str, calling: Calling
) -> tuple[Calling, Tensor]:
    """Whole numbers may be token ids or pixels, so try them as they are, then as reals."""
    arrays, errors = named_arrays(samples), []
    whole = any(array.dtype.kind != "f" for array in arrays.values())
    for keeps_integers in (True, False) if whole else (False,):
        attempt = replace(calling, keeps_integers=keeps_integers)
        try:
            output = attempt.call(module, attempt.tensors(samples))
            rows = as_rows(output, len(samples))
            return replace(attempt, output_shape=tuple(output.shape[1:])), rows
        except (InputError, OutputTypeError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            errors.append(error)
    looks_up = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in module.modules())
    cause = errors[0 if looks_up else -1]
    ids = " Token ids must be integers within the vocabulary." if looks_up else ""
    held = (
        f"{key} of " * bool(key) + f"shape {a.shape[1:]} and dtype {a.dtype}"
        for key, a in arrays.items()
    )
    raise InputError(
        f"The module fails on the samples of {name}, which have {', '.join(held)} "
        f"({type(cause).__name__}: {cause}). Give it what its forward takes, as one tensor or a "
        f"mapping of its keywords, with a sample in each row.{ids}"
    ) from cause


def _refuse_batch_statistics(where: str, layer: nn.Module, inputs: Any, by_batch: bool) -> None:
    if (
        isinstance(layer, _BatchNorm)
        and (layer.training or layer.running_mean is None)
        and not by_batch
    ):
        cause = "is in training mode"
        other = (
            "Call module.eval() only if its running statistics are trained, and will stay fixed."
        )
        if layer.running_mean is None:
            cause, other = "has track_running_stats=False", "Or use GroupNorm or LayerNorm."
        raise InputError(
            f"{where} {cause}, so each row's output depends on the others. Use {_BATCH} for the "
            f"kernel that training sees. {other}"
        )
    if getattr(layer, "scale_grad_by_freq", False) and layer.weight.requires_grad:
        raise InputError(
            f"{where} has scale_grad_by_freq=True, so each row's gradient depends on the others. "
            "Set it to False."
        )


def _require_repeatable(
    module: nn.Module, calling: Calling, x: Batch, outputs: Tensor, epsilon: float
) -> None:
    state, drawing = random_state(calling.device), []

    def note_draws(where: str, layer: nn.Module, output: Any) -> None:
        nonlocal state
        before, state = state, random_state(calling.device)
        if not all(map(torch.equal, state, before)):
            drawing.append((where, layer.training))

    with _watching(module, note_draws):
        again = calling.outputs(module, x)
    if training := list(dict.fromkeys(where for where, trains in drawing if trains)):
        raise InputError(
            f"{listing(training, 3)} in training mode makes the output random, as dropout does, "
            f"so the module has no one kernel. {_EVAL}"
        )
    repeats = (calling.outputs(module, x) for _ in range(_REPEATS if drawing else 0))
    if not any(_differ(outputs, other, 100 * epsilon) for other in (again, *repeats)):
        return
    where = _blamed(module, calling, x, x, lambda a, b: _differ(a, b, 0))
    where = where or (drawing[0][0] if drawing else _described("", module))
    fix = "Remove its noise or changing state, such as a dropout that ignores self.training."
    raise InputError(
        f"{where} is random, or keeps state: the same rows gave different outputs. "
        f"{_EVAL + ' If that is not enough: ' + fix.lower() if module.training else fix}"
    )


def _require_independent_rows(
    module: nn.Module,
    calling: Calling,
    x: Batch,
    outputs: Tensor,
    last_alone: Tensor,
    epsilon: float,
) -> None:
    # Among other companions a row meets the same arithmetic, so that test can be strict.
    changed = {key: torch.cat([t[:1], _strangers(t)]) for key, t in x.items()}
    try:
        among_others = calling.outputs(module, changed)
    except Exception:  # The made-up rows may be outside what the module accepts.
        changed = rows_of(x, [0] * _PROBE_ROWS)
        among_others = calling.outputs(module, changed)
    dependent = _differ(outputs[:1], among_others[:1], 100 * epsilon, outputs)
    if not dependent and not _differ(outputs[-1:], last_alone, 10 * epsilon**0.5, outputs):
        return
    where = _blamed(module, calling, x, changed, partial(_first_row_changed, epsilon=epsilon))
    where = where or _described("", module)
    raise InputError(
        f"{where} makes a row's output depend on the other rows in its batch, so the module has "
        "no kernel. Take no statistics or softmax over axis 0, give attention and recurrent "
        "layers batch_first=True, and call module.eval() before wrapping."
    )


def _strangers(x: Tensor) -> Tensor:
    if x.is_floating_point():
        return 0.5 * x[1:] + 0.25
    return (x[1:] == 0).to(x.dtype) if x[0].equal(x[1]) else x[:1].expand_as(x[1:])


def _first_row_changed(a: Tensor, b: Tensor, epsilon: float) -> bool:
    """Whichever axis holds the batch, its first slice belongs to the first row."""
    axes = range(a.ndim) if a.shape == b.shape else ()
    return all(_differ(a.select(axis, 0), b.select(axis, 0), 100 * epsilon) for axis in axes)


def _differ(a: Tensor, b: Tensor, tolerance: float, scale: Tensor | None = None) -> bool:
    if a.shape != b.shape:
        return True
    size = (a if scale is None else scale).detach().abs().max()
    return bool((a.detach() - b.detach()).abs().max() > min(tolerance, 0.1) * size)


def _blamed(
    module: nn.Module, calling: Calling, x: Batch, z: Batch, differ: Callable[..., bool]
) -> str | None:
    """Return the first layer whose outputs on `x` and `z` differ, to name it in an error."""
    with suppress(RuntimeError):  # Outputs inside the module's own vmap cannot be read later.
        pairs = zip(_trace(module, calling, x), _trace(module, calling, z), strict=False)
        return next((where for (where, a), (_, b) in pairs if differ(a, b)), None)
    return None


def _trace(module: nn.Module, calling: Calling, x: Batch) -> _Trace:
    trace: _Trace = []

    def note(where: str, layer: nn.Module, output: Any) -> None:
        reals = (t for t in tensors_in(output) if t.is_floating_point() and t.numel())
        trace.extend((where, tensor.detach().clone()) for tensor in reals)

    with _watching(module, note):
        calling.outputs(module, x)
    return trace


def _measured(module: nn.Module, calling: Calling, row: Batch) -> tuple[Tensor, int]:
    """Return the outputs, and the bytes saved for gradients plus the largest passing values."""
    fixed = {_address(tensor) for tensor in (*module.parameters(), *module.buffers())}
    saved, sizes = {}, [tensor.nbytes for tensor in row.values()]

    def pack(tensor: Tensor) -> Tensor:
        if _address(tensor) not in fixed:
            saved[_address(tensor)] = tensor.numel() * tensor.element_size()
        return tensor.detach()

    def note(where: str, layer: nn.Module, output: Any) -> None:
        sizes.extend(t.numel() * t.element_size() for t in tensors_in(output))

    hooks = torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor)
    # A module that uses torch.func itself refuses these hooks, so count all its values instead.
    with _watching(module, note), plain_attention():
        with suppress(RuntimeError), hooks:
            return calling.outputs(module, row), sum(saved.values()) + 3 * max(sizes)
        return calling.outputs(module, row), 3 * sum(sizes)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


@contextmanager
def _watching(
    module: nn.Module, note: Callable[[str, nn.Module, Any], None], *, before: bool = False
) -> Iterator[None]:
    """Call `note` with each layer's output as it finishes, or with its inputs `before` it runs."""

    def hook(where: str, layer: nn.Module, *values: Any) -> None:
        if not torch.compiler.is_compiling():  # As it is in the branches of torch.cond.
            note(where, layer, values[-1])

    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            if not isinstance(layer, torch.jit.ScriptModule):
                add = layer.register_forward_pre_hook if before else layer.register_forward_hook
                hooks.enter_context(add(partial(hook, _described(name, layer))))
        yield


def _described(name: str, layer: nn.Module) -> str:
    kind = type(layer).__name__
    return f"Layer {name!r} ({kind})" if name else f"The module's own forward ({kind})"
