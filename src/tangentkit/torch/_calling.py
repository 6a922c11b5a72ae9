"""Calling a module on rows."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from tangentkit._base.arrays import Array, all_finite
from tangentkit._base.errors import InputError
from tangentkit._base.samples import AnySamples, Samples, arrays_of
from tangentkit.torch._samples import as_tensor

# Tensors that share their first axis, by keyword. A lone tensor has the keyword "".
Batch: TypeAlias = dict[str, Tensor]
Output: TypeAlias = Callable[[Any, Any], Any]


def named_arrays(samples: AnySamples) -> dict[str, Array]:
    return arrays_of(samples) if isinstance(samples, Samples) else {"": samples}


def bytes_of_row(samples: AnySamples, row: int) -> bytes:
    return b"".join(array[row].tobytes() for array in arrays_of(samples).values())


def rows_of(batch: Batch, rows: Any) -> Batch:
    return {key: tensor[rows] for key, tensor in batch.items()}


def positional_key(module: nn.Module, samples: AnySamples) -> str:
    """A lone array, or the X of `Samples`, goes first unless `forward` says otherwise."""
    key, *others = named_arrays(samples)
    if not key or (others and key != "X"):
        return ""
    try:
        parameters = list(inspect.signature(module.forward).parameters.values())
    except ValueError:  # A traced module has no signature.
        return key
    by_position = [p for p in parameters[:1] if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    return key if by_position and key not in (p.name for p in parameters[1:]) else ""


@dataclass(frozen=True)
class Calling:
    """How a module takes samples of one shape and kind."""

    device: torch.device
    dtype: torch.dtype
    n_outputs: int = 0
    output_shape: tuple[int, ...] = ()
    # A bare squeeze() can make a module fail on a batch of one.
    needs_pairs: bool = False
    # What a forward pass keeps for its backward pass.
    row_bytes: int = 0
    # Whether whole numbers and booleans stay so, as token ids and masks must.
    keeps_integers: bool = False
    positional: str = ""
    output: Output | None = None

    def tensors(self, samples: AnySamples) -> Batch:
        exact = {"i": torch.int64, "u": torch.int64, "b": torch.bool} if self.keeps_integers else {}
        return {
            key: as_tensor(array, self.device, exact.get(array.dtype.kind, self.dtype))
            for key, array in named_arrays(samples).items()
        }

    def call(self, module: nn.Module, batch: Batch) -> Any:
        if self.output is not None:
            result = self.output(module, batch.get("", batch))
        else:
            first = [batch.pop(key) for key in ("", self.positional) if key in batch]
            result = module(*first, **batch)
        if isinstance(result, Mapping):
            return result.get("logits", result)
        return getattr(result, "logits", result)

    def outputs(self, module: nn.Module, x: Batch) -> Tensor:
        """Return shape (n, k). The module gets a copy of `x`, which it may change."""
        n = len(next(iter(x.values())))
        copies = 2 if self.needs_pairs and n == 1 else 1
        batch = {key: torch.cat([tensor] * copies) for key, tensor in x.items()}
        return as_rows(self.call(module, batch), n * copies)[:n]

    def forward(self, module: nn.Module, x: Batch) -> Tensor:
        """The same for the user's own rows, naming ids that are out of range."""
        try:
            return self.outputs(module, x)
        except IndexError as error:
            ranges = (
                f"{key or 'samples'} from {t.min().item():g} to {t.max().item():g}"
                for key, t in x.items()
            )
            raise InputError(
                f"The module fails on {', '.join(ranges)} ({error}). Token ids must be within the "
                "vocabulary, and labels within the outputs."
            ) from error


class OutputTypeError(TypeError):
    """The module returned something other than a tensor of real numbers."""


def as_rows(output: Any, n_rows: int) -> Tensor:
    if not isinstance(output, Tensor):
        pick = f"[{next(iter(output), 'logits')!r}]" if isinstance(output, Mapping) else "[0]"
        raise OutputTypeError(
            f"The module's output must be a tensor, but is a {type(output).__name__}. Say "
            f"which tensor is trained, as in wrap(module, output=lambda m, x: m(x){pick}), or "
            "with m(**x) for a mapping."
        )
    if not output.is_floating_point():
        raise OutputTypeError(
            f"The module's output must be a real, differentiable tensor, but has dtype "
            f"{output.dtype}. Return scores, not labels."
        )
    if output.numel() == 0 or (n_rows > 1 and output.shape[:1] != (n_rows,)):
        raise InputError(
            f"The module's output has shape {tuple(output.shape)} for {n_rows} rows. Its first "
            "axis must be the rows: reduce nothing over the batch, and use batch_first=True."
        )
    return output.reshape(n_rows, -1)


class NotFiniteError(InputError):
    """The module's output or kernel is NaN or infinite."""


def require_finite(values: Array, what: str, name: str = "X", rows: Array | None = None) -> Array:
    """Return `values`, whose first axis stands for `rows` of the samples, or for all of them."""
    if all_finite(values):
        return values
    # One bad row spoils an entry of every other, so blame the row that is spoilt most.
    worst = int(np.argmin([np.isfinite(row).sum() for row in values]))
    raise NotFiniteError(
        f"The module's {what} is NaN or infinite at row {worst if rows is None else rows[worst]} "
        f"of {name}. Check its weights, and look for a root, logarithm or division at zero. If "
        "it overflows, scale the data down or use module.double()."
    )
