"""Serving the names that 0.1.0's pickles import, from modules that have changed or are gone."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from tangentkit._base.pickling import look_up

# By old module, the public names that it has lost.
_EXPORTS = {
    "_analysis.eigenvalue_curve": "LambdaMinCurve lambda_min_curve",
    "_analysis.hypotheses": "Definiteness ParallelRows definiteness parallel_rows",
    "_analysis.laziness_result": "Laziness",
    "_analysis.regime": "Regime",
    "_analysis.theorems": "polynomial_bound rademacher_bound",
    "_analysis.theory": "Terms Theory",
    "_models.runs": "FlowRun TrainingRun",
}
_LAYERS = {
    "_models.activations": "Abs Elementwise Erf Gelu LeakyRelu Relu Silu Sin Tanh",
    "_models.layers": "AvgPool Conv Dense Flatten GlobalAvgPool Layer LayerNorm Residual",
}
# Private classes whose objects users held, and today's class for each.
_ANALYTIC = "tangentkit._kernels.analytic:AnalyticKernel"
_SUCCESSORS = {
    "_kernels.conv.kernel": {"ConvKernel": _ANALYTIC},
    "_kernels.dense": {"DenseKernel": _ANALYTIC},
    "_kernels.rectified": {"RectifiedKernel": _ANALYTIC},
    "_kernels.relu": {"ReluKernel": _ANALYTIC},
    "_models.dense_network": {"DenseNetwork": "network"},
    "_models.empirical_kernel": {"EmpiricalKernel": "empirical-kernel"},
    "_models.stack_kernel": {"StackKernel": "empirical-kernel"},
    "torch._export": dict.fromkeys(["Activation", "Normalise", "Pool"], "exported-layer"),
    "torch._operator": {"GradientOperator": "gradient-operator"},
}
# Private classes inside other objects. An empty class stands in, to hold their fields.
_PARTS = {
    "_analysis.laziness": "Gauge",
    "_analysis.laziness_rows": "Rows",
    "_analysis.matrix_free.workspace": "Workspace",
    "_analysis.regime_probes": "Facts Reading",
    "_analysis.regime_rule": "Rule",
    "_estimators.core.blend": "Blend Member",
    "_estimators.core.recall": "Recall",
    "_estimators.core.views": "View",
    "_kernels.duals.mixtures": "Erf Mixture",
    "_kernels.duals.rectifier": "Rectifier",
    "_kernels.duals.series": "Series",
    "_kernels.duals.sine": "Sine",
    "_linalg.gram": "Gram",
    "_models.dense_layers": "DenseLayer",
    "_models.layout": "LayerSize",
    "_plan.steps": "Activation Affine Flatten Normalise Pool Skip Window",
}
_PACKAGES = "_analysis.matrix_free", "_estimators.core", "_kernels.conv", "_kernels.duals", "_plan"
_MODULES = {
    f"tangentkit.{name}" for name in (*_EXPORTS, *_LAYERS, *_SUCCESSORS, *_PARTS, *_PACKAGES)
}


def _old_attribute(module: str, name: str) -> Any:
    inner = module.removeprefix("tangentkit.")
    for table, public in ((_EXPORTS, "tangentkit"), (_LAYERS, "tangentkit.layers")):
        if name in table.get(inner, "").split():
            return look_up(f"{public}:{name}")
    if name in _SUCCESSORS.get(inner, {}):
        return look_up(_SUCCESSORS[inner][name])
    if name in _PARTS.get(inner, "").split():
        return type(name, (), {})
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _Importer(Loader):
    """Gives each old module a `__getattr__`, beside whatever is at its path today."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:  # An upgrade can leave an empty folder behind.
            return ModuleSpec(name, self, is_package=True)
        spec.loader, spec.loader_state = self, spec.loader
        return spec

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_old_attribute, module.__name__)
        if (spec := module.__spec__) and (loader := spec.loader_state):
            module.__loader__ = spec.loader = loader
            loader.exec_module(module)


def serve() -> None:
    sys.meta_path.insert(0, _Importer())
