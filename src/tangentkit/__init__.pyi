# The one list of exports: type checkers read it, and lazy-loader serves it.

from . import layers as layers
from ._analysis.analysis import Analysis as Analysis
from ._analysis.analysis import analyze as analyze
from ._analysis.complexity import Complexity as Complexity
from ._analysis.forecast import Flow as Flow
from ._analysis.forecast import Forecast as Forecast
from ._analysis.laziness.result import Laziness as Laziness
from ._analysis.prediction import Prediction as Prediction
from ._analysis.questions.influence import Influence as Influence
from ._analysis.questions.learning_curve import LearningCurve as LearningCurve
from ._analysis.questions.leave_one_out import LeaveOneOut as LeaveOneOut
from ._analysis.regime.verdict import Regime as Regime
from ._analysis.spectrum import Spectrum as Spectrum
from ._analysis.spectrum import TopEigenvalues as TopEigenvalues
from ._analysis.theory.bounds import polynomial_bound as polynomial_bound
from ._analysis.theory.bounds import rademacher_bound as rademacher_bound
from ._analysis.theory.eigenvalue_curve import LambdaMinCurve as LambdaMinCurve
from ._analysis.theory.eigenvalue_curve import lambda_min_curve as lambda_min_curve
from ._analysis.theory.hypotheses import Definiteness as Definiteness
from ._analysis.theory.hypotheses import ParallelRows as ParallelRows
from ._analysis.theory.hypotheses import definiteness as definiteness
from ._analysis.theory.hypotheses import parallel_rows as parallel_rows
from ._analysis.theory.theorems import Terms as Terms
from ._analysis.theory.theorems import Theory as Theory
from ._base.errors import ApproximationWarning as ApproximationWarning
from ._base.errors import ConvergenceWarning as ConvergenceWarning
from ._base.errors import DivergenceWarning as DivergenceWarning
from ._base.errors import LabelConflictWarning as LabelConflictWarning
from ._base.errors import LearningRateWarning as LearningRateWarning
from ._base.errors import StoreWarning as StoreWarning
from ._base.errors import TangentkitWarning as TangentkitWarning
from ._base.samples import Samples as Samples
from ._comparison.compare import compare as compare
from ._comparison.result import Comparison as Comparison
from ._comparison.result import Standing as Standing
from ._data.encoding import ColumnReading as ColumnReading
from ._estimators.classifier import NTKClassifier as NTKClassifier
from ._estimators.gaussian_process import (
    GaussianProcessKernel as GaussianProcessKernel,
)
from ._estimators.intervals import PredictionInterval as PredictionInterval
from ._estimators.members import BlendMember as BlendMember
from ._estimators.regressor import NTKRegressor as NTKRegressor
from ._estimators.solvers import ConjugateGradients as ConjugateGradients
from ._estimators.solvers import Exact as Exact
from ._estimators.solvers import Nystrom as Nystrom
from ._kernels.kernel import Kernel as Kernel
from ._kernels.precomputed import Precomputed as Precomputed
from ._models.architecture import Architecture as Architecture
from ._models.network import Network as Network
from ._models.presets import MLP as MLP
from ._models.presets import ConvNet as ConvNet
from ._models.presets import TwoLayer as TwoLayer
from ._models.sequential import Sequential as Sequential
from ._report.api import report as report
from ._storage.saving import load as load
from ._storage.saving import save as save
from ._training.runs import FlowRun as FlowRun
from ._training.runs import TrainingRun as TrainingRun

__version__: str
from ._analysis.recipes.sweep import Sweep as Sweep
from ._training.history import History as History
from ._training.recipe import Recipe as Recipe
