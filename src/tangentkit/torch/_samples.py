"""Tensors, data sets and loaders as NumPy arrays."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from tangentkit._base.arrays import Array
from tangentkit._base.batches import within_limits
from tangentkit._base.errors import InputError, listing
from tangentkit._base.validation import as_real_array, as_samples, without_tensor
from tangentkit.torch._state import kept_random_state

_BATCH_ROWS = 256


def read_samples(X: Any, name: str, *, allow_empty: bool = False) -> Array:
    array = as_real_array(read(X, name), name)
    if array.ndim == 1:  # One number a row, such as a token id.
        return as_samples(array[:, None], name, allow_empty=allow_empty)[:, 0]
    return as_samples(array, name, allow_empty=allow_empty)


def read(value: Any, name: str, *, targets: bool = False) -> Any:
    """Return what NumPy can read. Of (inputs, targets) batches, take the part asked for."""
    if isinstance(value, Tensor):
        return as_numpy(value)
    if isinstance(value, data.Dataset):
        value = data.DataLoader(value, _BATCH_ROWS)
    if isinstance(value, data.DataLoader):
        return _loaded(value, name, targets)
    if isinstance(value, Iterator):
        with kept_random_state():
            return _joined(_batches(value, name, targets), name)
    if isinstance(value, list | tuple) and any(isinstance(row, Tensor) for row in value):
        return [read(row, name) for row in value]
    if isinstance(value, list | tuple) and value and _is_labelled(value[0]):
        raise InputError(
            f"{name} is a list of (inputs, targets) pairs. If they are batches, pass iter({name}). "
            f"If they are single rows, pass DataLoader({name})."
        )
    return value


def _is_labelled(item: Any) -> bool:
    """Parts of different shapes cannot be one sample."""
    if not (isinstance(item, list | tuple) and item and isinstance(item[0], Tensor)):
        return False
    return any(getattr(part, "shape", ()) != item[0].shape for part in item)


def as_numpy(tensor: Tensor) -> Array:
    array: Array = without_tensor(tensor)
    return array


def _loaded(loader: data.DataLoader[Any], name: str, targets: bool) -> Array:
    def once() -> Array:
        with kept_random_state():
            return _joined(_batches(_in_order(loader, name), name, targets), name)

    values = once()
    # Inputs and targets are read in separate passes, and a stream's order cannot be set.
    streamed = targets and isinstance(loader.dataset, data.IterableDataset)
    if streamed and values.tobytes() != once().tobytes():
        raise InputError(
            f"{name} comes from a stream whose order changes on every pass, so its labels cannot "
            "be matched to rows. Turn its shuffling off, or read it once into two tensors."
        )
    return values


def _in_order(loader: data.DataLoader[Any], name: str) -> Iterable[Any]:
    """Undo shuffling, which would silently part the rows from their labels."""
    unshuffled = copy.copy(loader)
    # Starting a loader draws from its generator, and restarts the epoch of persistent workers.
    vars(unshuffled).update(generator=None, persistent_workers=False, _iterator=None)
    if isinstance(loader.dataset, data.IterableDataset):
        return unshuffled
    draws = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    with kept_random_state():
        order = _fixed_order(getattr(draws, "sampler", draws), loader.dataset, name)
    if order is None:
        return unshuffled
    size = getattr(draws, "batch_size", None)
    first = None if size else next(iter(_copied(draws, loader.dataset)))
    size = size or (len(first) if isinstance(first, list) else None)
    if loader.batch_sampler is None and size:  # The data set is indexed by whole batches.
        order, size = list(data.BatchSampler(order, size, drop_last=False)), None
    return data.DataLoader(loader.dataset, size, sampler=order, collate_fn=loader.collate_fn)


def _fixed_order(sampler: Any, dataset: Any, name: str) -> Sequence[Any] | None:
    """Return the rows of a sampler that shuffles, or None if it does not."""
    if isinstance(sampler, data.SequentialSampler | Iterator):
        return None
    if isinstance(sampler, data.SubsetRandomSampler):
        return sampler.indices
    if isinstance(sampler, data.RandomSampler) and _draws_each_row_once(sampler):
        return range(len(sampler))
    if not isinstance(sampler, data.RandomSampler | data.WeightedRandomSampler):
        trial = _copied(sampler, dataset)
        first, second = ([row for draw in trial for row in np.ravel(draw).tolist()] for _ in "12")
        if first == second and not getattr(sampler, "shuffle", False):
            return None
        if sorted(first) == sorted(second):
            return sorted(first)
    raise InputError(
        f"{name} draws its rows at random with a {type(sampler).__name__}, so they cannot be "
        f"matched to labels. Pass {name}.dataset, or a loader without that sampler."
    )


def _copied(sampler: Any, dataset: Any) -> Any:
    """Drawing from the user's own sampler would change the order of their next epoch."""
    return copy.deepcopy(sampler, {id(dataset): dataset})


def _draws_each_row_once(sampler: data.RandomSampler) -> bool:
    return not sampler.replacement and len(sampler) == len(sampler.data_source)


def _batches(items: Iterable[Any], name: str, targets: bool) -> list[Array]:
    batches, single_rows = [], False
    for item in within_limits(items, name):
        single_rows = single_rows or _is_single_row(item)
        batches.append(_part(item, name, targets))
    return [batch[None] if single_rows else np.atleast_1d(batch) for batch in batches]


def _is_single_row(item: Any) -> bool:
    """A batch has as many targets as inputs."""
    if not (isinstance(item, list | tuple) and len(item) > 1 and hasattr(item[0], "shape")):
        return False
    inputs, targets = item[:2]
    if isinstance(targets, int | float | str):
        return True
    return hasattr(targets, "shape") and targets.shape[:1] != inputs.shape[:1]


def batching_hint(X: Any, name: str) -> str:
    """Unlabelled single rows look like batches, until the module fails on them."""
    if isinstance(X, data.DataLoader) and X.batch_sampler is None:
        return (
            f" {name} has batch_size=None, so each item was read as a batch. If they are single "
            f"rows, give it a batch_size, or pass {name}.dataset."
        )
    return ""


def _part(batch: Any, name: str, targets: bool) -> Array:
    if isinstance(batch, Mapping):
        if len(batch) != 1:
            raise TypeError(
                f"The batches of {name} are dictionaries of {listing(map(repr, batch))}. Give the "
                "loader a collate_fn that returns the inputs, or (inputs, targets)."
            )
        batch = list(batch.values())
    if isinstance(batch, list | tuple) and batch and hasattr(batch[0], "shape"):
        batch = batch[1 if targets and len(batch) > 1 else 0]
    # A loader may fill the same buffer again for its next batch.
    return np.array(as_numpy(batch) if isinstance(batch, Tensor) else batch)


def _joined(batches: list[Array], name: str) -> Array:
    if not batches:
        raise InputError(
            f"{name} gave no batches. An iterator can be read only once: pass a DataLoader or "
            "a tensor."
        )
    if len(shapes := {batch.shape[1:] for batch in batches}) > 1:
        raise InputError(
            f"The batches of {name} hold samples of shapes {listing(sorted(shapes))}. Pad them "
            "all to one shape."
        )
    return np.concatenate(batches)


def as_tensor(samples: Array, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Return a copy, since a module may change its input in place."""
    wanted = np.float64 if dtype == torch.float64 else np.float32
    own = np.array(samples, wanted if dtype.is_floating_point else np.int64, order="C")
    return torch.from_numpy(own).to(device, dtype)
