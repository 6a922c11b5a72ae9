"""Know what a wide neural network will do before you train it, and whether to believe that."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Exports load on first use, so that `import tangentkit` stays instant.
_EXPORTS = {
    "Analysis": "_analysis.analysis",
    "Architecture": "_models.architecture",
    "BlendMember": "_estimators.members",
    "ColumnReading": "_data.encoding",
    "Comparison": "_comparison.result",
    "Complexity": "_analysis.complexity",
    "ConjugateGradients": "_estimators.solvers",
    "ConvNet": "_models.presets",
    "Definiteness": "_analysis.theory.hypotheses",
    "ApproximationWarning": "_base.errors",
    "ConvergenceWarning": "_base.errors",
    "DivergenceWarning": "_base.errors",
    "Exact": "_estimators.solvers",
    "Flow": "_analysis.forecast",
    "FlowRun": "_training.runs",
    "Forecast": "_analysis.forecast",
    "GaussianProcessKernel": "_estimators.gaussian_process",
    "Kernel": "_kernels.kernel",
    "LabelConflictWarning": "_base.errors",
    "LambdaMinCurve": "_analysis.theory.eigenvalue_curve",
    "Laziness": "_analysis.laziness.result",
    "LearningRateWarning": "_base.errors",
    "MLP": "_models.presets",
    "NTKClassifier": "_estimators.classifier",
    "NTKRegressor": "_estimators.regressor",
    "Network": "_models.network",
    "Nystrom": "_estimators.solvers",
    "ParallelRows": "_analysis.theory.hypotheses",
    "Prediction": "_analysis.prediction",
    "PredictionInterval": "_estimators.intervals",
    "Regime": "_analysis.regime.verdict",
    "Samples": "_base.samples",
    "Sequential": "_models.sequential",
    "Spectrum": "_analysis.spectrum",
    "StoreWarning": "_base.errors",
    "TangentkitWarning": "_base.errors",
    "Standing": "_comparison.result",
    "Terms": "_analysis.theory.theorems",
    "Theory": "_analysis.theory.theorems",
    "TopEigenvalues": "_analysis.spectrum",
    "TrainingRun": "_training.runs",
    "TwoLayer": "_models.presets",
    "analyze": "_analysis.analysis",
    "compare": "_comparison.compare",
    "definiteness": "_analysis.theory.hypotheses",
    "lambda_min_curve": "_analysis.theory.eigenvalue_curve",
    "load": "_storage.saving",
    "parallel_rows": "_analysis.theory.hypotheses",
    "polynomial_bound": "_analysis.theory.bounds",
    "rademacher_bound": "_analysis.theory.bounds",
    "report": "_report.api",
    "save": "_storage.saving",
}
__all__ = sorted([*_EXPORTS, "layers"])

if TYPE_CHECKING:
    from tangentkit import layers as layers
    from tangentkit._analysis.analysis import Analysis as Analysis
    from tangentkit._analysis.analysis import analyze as analyze
    from tangentkit._analysis.complexity import Complexity as Complexity
    from tangentkit._analysis.forecast import Flow as Flow
    from tangentkit._analysis.forecast import Forecast as Forecast
    from tangentkit._analysis.laziness.result import Laziness as Laziness
    from tangentkit._analysis.prediction import Prediction as Prediction
    from tangentkit._analysis.regime.verdict import Regime as Regime
    from tangentkit._analysis.spectrum import Spectrum as Spectrum
    from tangentkit._analysis.spectrum import TopEigenvalues as TopEigenvalues
    from tangentkit._analysis.theory.bounds import polynomial_bound as polynomial_bound
    from tangentkit._analysis.theory.bounds import rademacher_bound as rademacher_bound
    from tangentkit._analysis.theory.eigenvalue_curve import LambdaMinCurve as LambdaMinCurve
    from tangentkit._analysis.theory.eigenvalue_curve import lambda_min_curve as lambda_min_curve
    from tangentkit._analysis.theory.hypotheses import Definiteness as Definiteness
    from tangentkit._analysis.theory.hypotheses import ParallelRows as ParallelRows
    from tangentkit._analysis.theory.hypotheses import definiteness as definiteness
    from tangentkit._analysis.theory.hypotheses import parallel_rows as parallel_rows
    from tangentkit._analysis.theory.theorems import Terms as Terms
    from tangentkit._analysis.theory.theorems import Theory as Theory
    from tangentkit._base.errors import ApproximationWarning as ApproximationWarning
    from tangentkit._base.errors import ConvergenceWarning as ConvergenceWarning
    from tangentkit._base.errors import DivergenceWarning as DivergenceWarning
    from tangentkit._base.errors import LabelConflictWarning as LabelConflictWarning
    from tangentkit._base.errors import LearningRateWarning as LearningRateWarning
    from tangentkit._base.errors import StoreWarning as StoreWarning
    from tangentkit._base.errors import TangentkitWarning as TangentkitWarning
    from tangentkit._base.samples import Samples as Samples
    from tangentkit._comparison.compare import compare as compare
    from tangentkit._comparison.result import Comparison as Comparison
    from tangentkit._comparison.result import Standing as Standing
    from tangentkit._data.encoding import ColumnReading as ColumnReading
    from tangentkit._estimators.classifier import NTKClassifier as NTKClassifier
    from tangentkit._estimators.gaussian_process import (
        GaussianProcessKernel as GaussianProcessKernel,
    )
    from tangentkit._estimators.intervals import PredictionInterval as PredictionInterval
    from tangentkit._estimators.members import BlendMember as BlendMember
    from tangentkit._estimators.regressor import NTKRegressor as NTKRegressor
    from tangentkit._estimators.solvers import ConjugateGradients as ConjugateGradients
    from tangentkit._estimators.solvers import Exact as Exact
    from tangentkit._estimators.solvers import Nystrom as Nystrom
    from tangentkit._kernels.kernel import Kernel as Kernel
    from tangentkit._models.architecture import Architecture as Architecture
    from tangentkit._models.network import Network as Network
    from tangentkit._models.presets import MLP as MLP
    from tangentkit._models.presets import ConvNet as ConvNet
    from tangentkit._models.presets import TwoLayer as TwoLayer
    from tangentkit._models.sequential import Sequential as Sequential
    from tangentkit._report.api import report as report
    from tangentkit._storage.saving import load as load
    from tangentkit._storage.saving import save as save
    from tangentkit._training.runs import FlowRun as FlowRun
    from tangentkit._training.runs import TrainingRun as TrainingRun
else:

    def __getattr__(name: str) -> object:
        if name == "layers":
            return _import_module("tangentkit.layers")
        if name not in _EXPORTS:
            raise AttributeError(f"module 'tangentkit' has no attribute {name!r}")
        globals()[name] = getattr(_import_module(f"tangentkit.{_EXPORTS[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
