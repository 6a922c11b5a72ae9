"""What the regressor and the classifier share."""

from copy import copy
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from tangentkit._analysis.cost import is_costly
from tangentkit._base.arrays import Array
from tangentkit._base.blas import limit_jobs
from tangentkit._base.errors import InputError
from tangentkit._base.pickling import Picklable, without
from tangentkit._base.samples import Samples, require_alike
from tangentkit._base.weights import as_weights, row_counts
from tangentkit._data.schema import Schema
from tangentkit._device.choice import DeviceLike, restored
from tangentkit._estimators.blend import Blend
from tangentkit._estimators.duplicates import Copies, leave_one_copy_out
from tangentkit._estimators.fitting import fit_blend
from tangentkit._estimators.members import BlendMember
from tangentkit._estimators.preprocessing import (
    Preprocessor,
    Table,
    check_samples,
    feature_names,
    fit_preprocessor,
    preprocessor_from_state,
    read_rows,
    warn_of_new_rows,
)
from tangentkit._estimators.settings import (
    Request,
    Settings,
    as_seed,
    model_parameters,
    parameters_from_state,
    replace_model,
)
from tangentkit._estimators.state import State, require, shaped_entry
from tangentkit._estimators.targets import read_groups
from tangentkit._models.architecture import Architecture
from tangentkit._solvers.rows import Stream
from tangentkit._solvers.solver import Outcome, Solver

_NESTED = "model__"
# The private attributes that `_fit_from_state` sets, in either estimator.
_FIT_ATTRIBUTES = (
    *("_preprocessor", "_blend", "_scored_every_row", "_duplicates", "_duplicate_score"),
    *("_loo_codes", "_calibration", "_duplicate_calibration", "_class_weights"),
    *("_units", "_errors", "_counts", "_duplicate_errors", "_duplicate_counts", "_spread"),
)
# A class's score is near 0 or 1. One this large could overflow as a logit.
MAX_SCORE = 1e200


@dataclass(frozen=True)
class HeldOut:
    """`scores` predicts the training rows numbered `rows`, each from a fit without it.

    `reported` adds the rows without weight, to match `held_out_rows_`.
    """

    rows: Array
    scores: Array
    reported: Array
    n_distinct: int
    copies: Copies | None


class NTKEstimator(Picklable, BaseEstimator):  # type: ignore[misc]
    """Kernel ridge on columns of targets. A subclass turns y into columns, and scores back."""

    _task: ClassVar[Literal["classification", "regression"]]
    loo_predictions_: Array
    loo_score_: float
    _duplicate_score: float
    device: DeviceLike = None  # Older pickles and subclasses have none of their own.

    def __init__(
        self,
        model: Architecture | None = None,
        *,
        kernel: Literal["ntk", "nngp"] = "ntk",
        alpha: float | Literal["auto"] = "auto",
        solver: str | Solver = "auto",
        preprocess: Literal["auto"] | None = "auto",
        dtype: DTypeLike = "float64",
        tol: float | None = None,
        max_bytes: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        device: DeviceLike = None,
    ) -> None:
        self.model = model
        self.kernel = kernel
        self.alpha = alpha
        self.solver = solver
        self.preprocess = preprocess
        self.dtype = dtype
        self.tol = tol
        self.max_bytes = max_bytes
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.device = device

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; with `deep`, the model's too, as `model__name`."""
        nested = model_parameters(self.model) if deep else {}
        return super().get_params(deep) | {_NESTED + name: nested[name] for name in nested}

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `model__name` replaces the frozen model with a changed copy."""
        nested = [key for key in params if key.startswith(_NESTED)]
        if changes := {key.removeprefix(_NESTED): params.pop(key) for key in nested}:
            params["model"] = replace_model(params.get("model", self.model), changes)
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = self.preprocess is not None
        return tags

    def _read(self, X: Any, sample_weight: Any) -> tuple[Any, Array]:
        X = read_rows(X)
        return X, as_weights(sample_weight, len(X))

    def _fit_columns(self, X: Any, Y: Array, weights: Array, groups: Any) -> HeldOut:
        """Solve the ridge regression for Y, which has only the rows that have weight.

        The result's `rows` number those.
        """
        settings, kept, counts = Settings.of(self), weights > 0, row_counts(weights)
        if len(Y) < 2:
            raise InputError("X has only 1 sample that has weight. Fitting needs at least two.")
        groups = None if groups is None else read_groups(groups, kept)
        with limit_jobs(settings.n_jobs), settings.device.running():
            preprocessor = fit_preprocessor(X, counts, settings)
            stream = Stream(X, preprocessor.transform, None if kept.all() else kept)
            request = self._request(settings, preprocessor)
            with stream.numbering_overflows(settings.max_bytes):
                fit = fit_blend(stream, Y, weights[kept], request, groups)
            held_out_rows, reported = np.flatnonzero(kept)[fit.scored], fit.loo
            if len(fit.scored) == len(Y) < len(X):
                held_out_rows, reported = np.arange(len(X)), np.empty((len(X), Y.shape[1]))
                reported[kept] = fit.loo
                unused, budget = np.flatnonzero(~kept), settings.max_bytes
                with stream.numbering_overflows(budget):
                    for at, rows in replace(stream, kept=~kept).blocks(budget):
                        reported[unused[at]] = fit.blend.predict(rows, budget, 0, settings.device)
        self._adopt(preprocessor, fit.blend, fit.outcome, X.shape[1], feature_names(X))
        self.held_out_rows_ = held_out_rows
        self._scored_every_row = len(held_out_rows) == len(X)
        copies = leave_one_copy_out(
            fit.blend.effects, Y, counts[kept], fit.places, fit.scored, fit.loo
        )
        self._duplicates = None if copies is None else copies.among_distinct
        n_distinct = len(np.unique(fit.places[fit.scored]))
        return HeldOut(fit.scored, fit.loo, reported, n_distinct, copies)

    def _request(self, settings: Settings, preprocessor: Preprocessor) -> Request:
        columns = preprocessor.columns() if isinstance(preprocessor, Table) else None
        return Request(
            model=settings.model,
            kernel=settings.kernel,
            alpha=None if isinstance(settings.alpha, str) else settings.alpha,
            task=self._task,
            centre=settings.preprocess is not None,
            columns=columns,
            dtype=np.dtype(settings.dtype),
            max_bytes=settings.max_bytes,
            device=settings.device,
            solver=settings.solver,
            backend=settings.solver._backend(),
            is_costly=settings.model is not None and is_costly(settings.model),
            tol=settings.tol,
            seed=as_seed(self.random_state),
        )

    def _adopt(
        self,
        preprocessor: Preprocessor,
        blend: Blend,
        outcome: Outcome,
        n_features: int,
        names: list[str] | None,
    ) -> None:
        self._preprocessor, self._blend = preprocessor, blend
        # The command adds its training file's layout, which a later fit must not inherit.
        self._schema: Schema | None = None
        self.solver_, self.residual_, self.n_iter_ = outcome
        self.n_features_in_ = n_features
        self.members_ = tuple(
            BlendMember(
                model=m.model, kernel=m.kernel, alpha=m.alpha, share=m.share, inputs=m.view_name
            )
            for m in blend.members
        )
        leader = max(blend.members, key=lambda member: member.share)
        self.model_, self.alpha_ = leader.model, leader.alpha
        self.columns_ = preprocessor.encoder.describe() if isinstance(preprocessor, Table) else None
        self.__dict__.pop("feature_names_in_", None)
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)

    def _scores(self, X: Any) -> Array:
        return self._scores_and_duplicates(X)[0]

    def _scores_and_duplicates(self, X: Any) -> tuple[Array, Array]:
        """Return the scores, and which rows take their uncertainty from copies in training."""
        check_is_fitted(self)
        settings, X = Settings.of(self), read_rows(X)
        if isinstance(X, Samples):
            require_alike(X, "X", self._blend.X, "the training data")
            check_samples(X, replace(settings, model=self.model_))
        named = feature_names(X) and hasattr(self, "feature_names_in_")
        by_name = named or (hasattr(X, "columns") and self.columns_ is not None)
        if not by_name and X.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Give the columns used in training."
            )
        scores = np.empty((len(X), len(self._blend.members[0].intercept)))
        duplicates = np.zeros(len(X), dtype=bool)
        with limit_jobs(settings.n_jobs):
            for at, rows in Stream(X, self._preprocessor.transform).blocks(settings.max_bytes):
                scores[at] = self._blend.predict(
                    rows, settings.max_bytes, at.start, settings.device
                )
                if self._duplicates is not None:
                    places = self._blend.locate(rows)
                    duplicates[at] = (places >= 0) & self._duplicates[places]
        if self._task == "classification" and (far := np.abs(scores) > MAX_SCORE).any():
            raise InputError(
                f"The scores for row {np.argwhere(far)[0, 0]} of X are too large to turn into "
                "probabilities. Check that row for values far beyond those in training."
            )
        warn_of_new_rows(self, X)
        return scores, duplicates

    def _pack(self, attributes: State) -> State:
        """The fit goes as in a saved model. Parameters and public results go as they are."""
        if attributes.get("device") is not None:  # A torch.device would need PyTorch to load.
            attributes = attributes | {"device": str(self.device)}
        if "_blend" not in attributes:
            return attributes
        numbered = copy(self)
        if hasattr(self, "classes_"):  # A pickle can hold labels that a saved model cannot.
            numbered.classes_ = np.arange(len(self.classes_))
        fit = {
            "_saved_fit": numbered._fit_to_state(),
            "_schema": self._schema and asdict(self._schema),
        }
        return without(attributes, *_FIT_ATTRIBUTES) | fit

    def _unpack(self, state: State) -> None:
        if state.get("device") is not None and restored(state["device"]).is_host:
            state = state | {"device": None}
        if "_saved_fit" in state:
            self._fit_from_state(state["_saved_fit"])
            state = state | {"_schema": state["_schema"] and Schema.from_json(state["_schema"])}
        super()._unpack(without(state, "_saved_fit"))

    def _to_state(self) -> State:
        check_is_fitted(self)
        return {"parameters": Settings.of(self).to_state(), **self._fit_to_state()}

    def _fit_to_state(self) -> State:
        names = getattr(self, "feature_names_in_", None)
        state = {
            "preprocessor": self._preprocessor.to_state(),
            "blend": self._blend.to_state(),
            "solver": self.solver_,
            "n_features": self.n_features_in_,
            "feature_names": None if names is None else names.tolist(),
            "loo_score": self.loo_score_,
            "outputs": self._outputs_to_state(),
        }
        optional = {
            "familiar": self._duplicates,
            "familiar_score": None if self._duplicates is None else self._duplicate_score,
            "residual": self.residual_,
            "iterations": self.n_iter_,
            "held_out_rows": None if self._scored_every_row else self.held_out_rows_,
        }
        return state | {key: value for key, value in optional.items() if value is not None}

    @classmethod
    def _from_state(cls, state: Any) -> Self:
        try:
            self = cls(**parameters_from_state(state["parameters"]))
            Settings.of(self)
            self._fit_from_state(state)
        except InputError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            message = f"The saved model is damaged ({error!r:.200}). Fit it again."
            raise InputError(message) from error
        return self

    def _fit_from_state(self, state: State) -> None:
        n_features, names = state["n_features"], state["feature_names"]
        require(isinstance(n_features, int) and n_features > 0, "n_features")
        if names is not None:
            are_text = isinstance(names, list) and all(isinstance(n, str) for n in names)
            require(are_text and len(names) == n_features, "feature_names")
        preprocessor = preprocessor_from_state(state["preprocessor"])
        blend = Blend.from_state(state["blend"])
        outcome = Outcome(str(state["solver"]), state.get("residual"), state.get("iterations"))
        require(isinstance(outcome.residual, float | None), "residual")
        require(isinstance(outcome.iterations, int | None), "iterations")
        self._adopt(preprocessor, blend, outcome, n_features, names)
        self.loo_score_ = float(state["loo_score"])
        self._duplicates = None
        if "familiar" in state:
            self._duplicates = shaped_entry(state, "familiar", len(blend.X)).astype(bool)
            self._duplicate_score = float(state["familiar_score"])
        self._outputs_from_state(state["outputs"], len(blend.members[0].intercept))
        self.held_out_rows_ = np.arange(len(self.loo_predictions_))
        self._scored_every_row = "held_out_rows" not in state
        if not self._scored_every_row:
            size = len(self.held_out_rows_)
            self.held_out_rows_ = shaped_entry(state, "held_out_rows", size, at_least=0)

    def _outputs_to_state(self) -> State:
        raise NotImplementedError

    def _outputs_from_state(self, state: State, n_outputs: int) -> None:
        raise NotImplementedError
