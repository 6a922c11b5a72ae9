"""Tensors, data sets and loaders as NumPy arrays."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from tangentkit._base.arrays import Array
from tangentkit._base.batches import within_limits
from tangentkit._base.errors import InputError, listing
from tangentkit._base.samples import AnySamples, Samples, arrays_of
from tangentkit._base.validation import as_real_array, as_samples, without_tensor
from tangentkit.torch._state import kept_random_state

LABELS = "labels"
_BATCH_ROWS = 256


def read_samples(X: Any, name: str, *, with_labels: bool) -> list[AnySamples]:
    """Return checked samples: in one part, or in a part for each batch of mappings."""
    if not _is_stream(X):
        return [_checked(X, name, with_labels)]
    batches = _streamed(X, name, targets=False)
    if not any(isinstance(batch, Mapping) for batch in batches):
        return [_checked(_joined(batches, name), name, with_labels)]
    return [_checked(batch, name, with_labels) for batch in batches]


def read_targets(y: Any, name: str) -> Any:
    """Return what NumPy can read. Of labelled batches, take the labels."""
    if not _is_stream(y):
        return _plain(_labels(y, name) if isinstance(y, Mapping) else y, name)
    values = _joined(_streamed(y, name, targets=True), name)
    # Inputs and targets are read in separate passes, and a stream's order cannot be set.
    ordered = not isinstance(getattr(y, "dataset", y), data.IterableDataset)
    if not ordered and values.tobytes() != _joined(_streamed(y, name, True), name).tobytes():
        raise InputError(
            f"{name} comes from a stream whose order changes on every pass, so its labels cannot "
            "be matched to rows. Turn its shuffling off, or read it once into two tensors."
        )
    return values


def _is_stream(value: Any) -> bool:
    return isinstance(value, data.Dataset | data.DataLoader | Iterator)


def _checked(value: Any, name: str, with_labels: bool) -> AnySamples:
    if not isinstance(value, Mapping | Samples):
        return _array(value, name)
    given = arrays_of(value) if isinstance(value, Samples) else value
    keys = [key for key in given if key != LABELS and given[key] is not None]
    if not keys or not all(isinstance(key, str) for key in keys):
        raise InputError(
            f"{name} must map the module's keywords to tensors, but its keys are {list(given)}."
        )
    # The first array stands for them all, so that is never the labels.
    keys += [LABELS] * (with_labels and given.get(LABELS) is not None)
    arrays = {key: _array(given[key], f"{name}[{key!r}]" if key else name) for key in keys}
    for key, array in arrays.items():
        if len(array) != len(arrays[keys[0]]):
            raise InputError(
                f"{name}[{key!r}] has {len(array)} rows but {name}[{keys[0]!r}] has "
                f"{len(arrays[keys[0]])}. They must be equal."
            )
    return arrays.get("", Samples._of(arrays))


def _array(value: Any, name: str) -> Array:
    array = as_real_array(_plain(value, name), name)
    if array.ndim == 1:  # One number a row, such as a token id.
        return array
    return as_samples(array, name, allow_empty=True)


def _plain(value: Any, name: str) -> Any:
    if isinstance(value, Tensor):
        return without_tensor(value)
    if isinstance(value, list | tuple) and any(isinstance(row, Tensor) for row in value):
        return [_plain(row, name) for row in value]
    if isinstance(value, list | tuple) and value and _is_labelled(value[0]):
        raise InputError(
            f"{name} is a list of mappings or of (inputs, targets) pairs. If they are batches, "
            f"pass iter({name}). If they are single rows, pass DataLoader({name})."
        )
    return value


def _labels(batch: Mapping[str, Any], name: str) -> Any:
    if LABELS not in batch and len(batch) != 1:
        raise InputError(
            f"{name} has no {LABELS!r} among its keys, {listing(map(repr, batch))}. Add them, or "
            "give the targets as a tensor."
        )
    return batch[LABELS] if LABELS in batch else next(iter(batch.values()))


def _is_labelled(item: Any) -> bool:
    """Parts of different shapes cannot be one sample."""
    if _has_mapping(item):
        return True
    if not (isinstance(item, list | tuple) and item and isinstance(item[0], Tensor)):
        return False
    return any(getattr(part, "shape", ()) != item[0].shape for part in item)


def _has_mapping(item: Any) -> bool:
    return isinstance(item[0] if isinstance(item, list | tuple) and item else item, Mapping)


def _streamed(source: Any, name: str, targets: bool) -> list[Any]:
    """Return the inputs of each batch, or its targets."""
    with kept_random_state():
        if isinstance(source, data.Dataset):
            groups = data.DataLoader(source, _BATCH_ROWS, collate_fn=_collated)
            source = chain.from_iterable(_in_order(groups, name))
        elif isinstance(source, data.DataLoader):
            source = _in_order(source, name)
        return _batches(source, name, targets)


def _collated(rows: list[Any]) -> list[Any]:
    """Return batches. Rows of mappings may differ in length, so only runs of equals are stacked."""
    if not _has_mapping(rows[0]):
        return [data.default_collate(rows)]
    pairs = [(row, row.get(LABELS)) if isinstance(row, Mapping) else row for row in rows]
    named = [{**inputs, LABELS: labels} for inputs, labels, *_ in pairs]
    arrays = [
        {k: np.asarray(without_tensor(v)) for k, v in row.items() if v is not None} for row in named
    ]
    runs = (
        list(run) for _, run in groupby(arrays, lambda row: {k: a.shape for k, a in row.items()})
    )
    return [{key: np.stack([row[key] for row in run]) for key in run[0]} for run in runs]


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


def _batches(items: Iterable[Any], name: str, targets: bool) -> list[Any]:
    batches, single_rows = [], False
    for item in within_limits(items, name):
        single_rows = single_rows or _is_single_row(item)
        batches.append(_part(item, name, targets))
    shaped: Callable[[Array], Array] = (lambda row: row[None]) if single_rows else np.atleast_1d
    return [batch if isinstance(batch, Mapping) else shaped(batch) for batch in batches]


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


def _part(batch: Any, name: str, targets: bool) -> Any:
    if (
        isinstance(batch, list | tuple)
        and batch
        and (_has_mapping(batch) or hasattr(batch[0], "shape"))
    ):
        inputs, *others = batch
        if others and isinstance(inputs, Mapping) and not targets:
            inputs = {LABELS: others[0], **inputs}
        batch = others[0] if targets and others else inputs
    batch = arrays_of(batch) if isinstance(batch, Samples) else batch
    if not isinstance(batch, Mapping):
        return _copied_array(batch, name)
    if targets:
        return _copied_array(_labels(batch, name), name)
    return {key: _copied_array(v, f"{name}[{key!r}]") for key, v in batch.items() if v is not None}


def _copied_array(value: Any, name: str) -> Array:
    """A loader may fill the same buffer again for its next batch."""
    if isinstance(value, list | tuple) and value and isinstance(value[0], Tensor):
        raise InputError(
            f"{name} comes as a list of tensors, which is what a loader makes of rows that hold "
            "lists. Give it rows of tensors, or a collate_fn that pads."
        )
    return np.array(
        as_real_array(value, name) if isinstance(value, list) else without_tensor(value)
    )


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
