"""Turning an object's attributes in 0.1.0 into today's state.

Private objects arrive as stand-ins, or as today's class of the same name. Either way they hold the
old fields and nothing else can be asked of them.
"""

import math
from collections.abc import Callable
from typing import Any

from tangentkit import layers
from tangentkit._base.pickling import Picklable, State, without
from tangentkit._data.encoding.state import seal
from tangentkit._kernels.fused.choice import kernel_of
from tangentkit._kernels.operator import OperatorCosts
from tangentkit._layers.dense import PaperDense
from tangentkit._layers.stack import Stack


def upgrade(blank: Picklable, old: State) -> None:
    names = [kind.__name__ for kind in type(blank).__mro__ if kind.__module__[:11] == "tangentkit."]
    if "AnalyticKernel" in names:
        kernel = kernel_of(_kernel_layers(old), old["name"].endswith(".ntk()"), old["name"])
        object.__setattr__(blank, "__class__", type(kernel))  # Others already refer to `blank`.
        vars(blank).update(vars(kernel))
    else:
        convert = next((_CONVERTERS[name] for name in names if name in _CONVERTERS), blank._pack)
        blank._unpack(convert(old))


def _kernel_layers(old: State) -> Stack:
    if "plan" in old:
        return _stack(old["plan"], paper=not getattr(old["plan"][0], "divided", True))
    # A ReLU kernel kept only its gains, in which each ReLU had halved the mean square.
    stack: list[layers.Layer] = []
    is_ntk = old["name"].endswith(".ntk()")
    for gain, bias, share in zip(old["gains"], old["biases"], old["shares"], strict=True):
        scales = gain * math.sqrt(2 if stack else 1), bias
        paper = PaperDense(*scales, _divided=bool(stack), _trainable=bool(share) or not is_ntk)
        stack += [layers.Dense(*scales) if old["divided"] else paper, layers.Relu()]
    return tuple(stack[:-1])


def _stack(plan: tuple[Any, ...], paper: bool = False) -> Stack:
    return tuple(_layer(step, paper) for step in plan)


def _layer(step: Any, paper: bool = False) -> layers.Layer:
    match type(step).__name__:
        case "Affine" if paper:
            options = step.divided, step.trainable, step.signs, step.init_std
            return PaperDense(step.weight_scale, step.bias_scale, *options)
        case "Affine" if window := step.window:
            shape = window.size, window.stride, window.padding
            return layers.Conv(*shape, weight_std=step.weight_scale, bias_std=step.bias_scale)
        case "Affine":
            return layers.Dense(step.weight_scale, step.bias_scale)
        case "Activation" if step.function is not None:
            return layers.Elementwise(step.function, step.derivative)
        case "Activation" if step.slope:
            return layers.Abs() if step.slope == -1 else layers.LeakyRelu(step.slope)
        case "Activation":
            return getattr(layers, step.kind.title())()
        case "Pool":
            return _pool(step.size)
        case "Skip":
            return layers.Residual(*_stack(step.branch))
        case other:
            return {"Flatten": layers.Flatten(), "Normalise": layers.LayerNorm()}[other]


def _pool(size: int | None) -> layers.Layer:
    return layers.GlobalAvgPool() if size is None else layers.AvgPool(size)


def _exported_layer(old: State) -> State:
    layer = _pool(old["size"]) if "size" in old else layers.LayerNorm()
    return without(old, "step", "size") | {"layer": _layer(old["step"]) if "step" in old else layer}


def _network(old: State) -> State:
    copies = [
        [{"matrix": each.weights, **without(vars(each), "weights")} for each in chain]
        for chain in old["_chains"]
    ]
    return without(old, "_chains", "_plan", "_sizes") | {"_copies": copies}


def _wrapped(old: State) -> State:
    found_out = "_callings", "_taps", "_verified_methods", "_device", "_dtype", "_epsilon"
    return without(old, *found_out)


def _monitor(old: State) -> State:
    return without(old, "_gauge") | {"_rows": vars(old["_rows"]), "_first": old["_gauge"]._first}


def _operator(old: State) -> State:
    tiles = old["_tiles"]
    kernel, X, Z = tiles._kernel, tiles._left._X, None if tiles.symmetric else tiles._right._X
    # The budget was not kept, so it is taken to be what the operator had spent.
    costs = OperatorCosts(kernel, X, max(tiles.shape), tiles.dtype, 1)
    spent = costs.least_bytes + old["_threads"] * costs.scratch_bytes(tiles._size)
    spent += math.prod(old["_shelf_shape"]) * tiles.dtype.itemsize
    store = None if tiles._store is None else tiles._store._root
    arguments = {"kernel": kernel, "X": X, "Z": Z, "max_bytes": spent, "dtype": tiles.dtype}
    return arguments | {"store": store}


def _analysis(old: State) -> State:
    problem = old["_problem"]
    given = {"model": problem.model, "X": problem.X, "max_bytes": problem.max_bytes}
    found = {"columns": problem._columns, "matrix_free": old["_space"] is not None}
    return without(old, "_space") | {"_problem": given | found}


def _estimator(old: State) -> State:
    """Write the fit as `tk.save` did. What it repeats of the public attributes yields to them."""
    if "_blend" not in old:
        return old
    blend, schema = old["_blend"], old["_schema"]
    # A fit on repeated rows has a second calibration, or second errors, for those rows.
    if "_calibration" in old:
        classes = {"dtype": "int64", "values": list(range(len(old["classes_"])))}
        outputs = {"classes": classes, "loo": old["_loo_codes"], **vars(old["_calibration"])}
        familiar = vars(old.get("_familiar_calibration", old["_calibration"]))
    else:
        outputs = {key: old[f"_{key}"] for key in ("units", "errors", "counts")}
        loo = old["loo_predictions_"]
        outputs |= {"loo": loo.reshape(len(loo), -1), "flat": loo.ndim == 1}
        familiar = {key: old.get(f"_familiar_{key}") for key in ("errors", "counts")}
    members = [vars(each) | {"view": each.view and vars(each.view)} for each in blend.members]
    recall = {"recall": vars(blend.recall)} if blend.recall else {}
    fit = {
        "preprocessor": _preprocessor(old["_preprocessor"]),
        "blend": {"X": blend.X, "members": members, **recall},
        "solver": old["solver_"],
        "n_features": old["n_features_in_"],
        "feature_names": None,
        "loo_score": old["loo_score_"],
        "outputs": outputs | {"familiar": familiar},
    }
    if old["_familiar"] is not None:
        fit |= {"familiar": old["_familiar"], "familiar_score": old["_familiar_score"]}
    if not old["_scored_every_row"]:
        fit["held_out_rows"] = old["held_out_rows_"]
    if schema is not None:
        schema = vars(schema) | {"types": {key: vars(each) for key, each in schema.types.items()}}
    return without(old, *_FIT_ATTRIBUTES) | {"_saved_fit": fit, "_schema": schema}


_FIT_ATTRIBUTES = (
    *("_preprocessor", "_blend", "_scored_every_row", "_familiar", "_familiar_score"),
    *("_loo_codes", "_calibration", "_familiar_calibration"),
    *("_units", "_errors", "_counts", "_familiar_errors", "_familiar_counts"),
)


def _preprocessor(old: Any) -> State:
    if not hasattr(old, "encoder"):
        return {"kind": "images" if "mean" in vars(old) else "as given", **vars(old)}
    encoder = vars(old.encoder)
    content = {
        "readings": [[each.name, each.kind, each.detail] for each in encoder["_readings"]],
        "named": encoder["_named"],
        "scaling": {key: array.tolist() for key, array in vars(encoder["_scaling"]).items()},
        "rules": [[k, type(r).__name__.lower(), vars(r)] for k, r in encoder["_rules"].items()],
    }
    return {"kind": "table", "encoder": seal(content), "divisor": old.divisor}


# By today's class. Any other's attributes are still what `_pack` takes.
_CONVERTERS: dict[str, Callable[[State], State]] = {
    "Analysis": _analysis,
    "ExportedLayer": _exported_layer,
    "KernelOperator": _operator,
    "Monitor": _monitor,
    "NTKEstimator": _estimator,
    "StackNetwork": _network,
    "TorchNetwork": _wrapped,
}
