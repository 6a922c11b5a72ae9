"""A recipe's forecast beside its real run, for either report. Its JSON fields stay for good."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from tangentkit._analysis.analysis import analyze
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._models.architecture import Architecture
from tangentkit._models.network import Network
from tangentkit._report.drawing import inline, svg
from tangentkit._report.wording import Finding
from tangentkit._training.history import History
from tangentkit._training.recipe import Recipe

_MAX_ROWS, _HELD_OUT_FRACTION = 500, 0.2
_CURVES = ("steps", "loss", "accuracy", "validation_loss", "validation_accuracy", "diverged")


@dataclass(frozen=True)
class RecipeRun:
    forecast: History
    real: History
    n_training: int
    n_held_out: int

    @property
    def error(self) -> float:
        """The largest gap in either loss, over the starting loss."""
        forecast, real = self.forecast, self.real
        if forecast.diverged or real.diverged:
            return np.inf
        names = "loss", "validation_loss"
        gaps = [getattr(forecast, name) - getattr(real, name) for name in names]
        return float(np.abs(gaps).max() / (real.loss[0] or 1.0))

    def record(self) -> dict[str, Any]:
        return asdict(self.real.recipe) | {
            "n_training": self.n_training,
            "n_held_out": self.n_held_out,
            "kernel": self.forecast.kernel,
            "forecast_error": self.error,
            "forecast": {name: getattr(self.forecast, name) for name in _CURVES},
            "real": {name: getattr(self.real, name) for name in _CURVES},
        }

    def finding(self) -> Finding:
        forecast, real = self.forecast, self.real
        if real.diverged or forecast.diverged:
            which = "real run" if real.diverged else "forecast"
            return f"The recipe's {which} blew up.", "Lower its learning rate, or add a warm-up."
        name, style = ("loss", ".3g") if real.accuracy is None else ("accuracy", ".1%")
        reached, expected = (getattr(each, f"validation_{name}")[-1] for each in (real, forecast))
        return (
            f"The recipe reaches a held-out {name} of {reached:{style}}.",
            f"The forecast said {expected:{style}}, and was never further from either loss than "
            f"{self.error:.1%} of the starting loss. It trained on {self.n_training:,} rows, and "
            f"{self.n_held_out:,} were held out.",
        )

    def figure(self) -> str:
        return inline(svg("recipe", self._draw, panels=1 if self.real.accuracy is None else 2))

    def _draw(self, loss: Axes, accuracy: Axes | None = None) -> None:
        for history, kind, style in ((self.real, "real", "-"), (self.forecast, "forecast", "--")):
            history.plot(loss).set_title("The loss")
            if accuracy is not None and (curve := history.validation_accuracy) is not None:
                accuracy.plot(history.steps, curve, style, color="C1", label=kind)
                accuracy.set(xlabel="step", title="Held-out accuracy")
                accuracy.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
                accuracy.legend()


def run_recipe(
    model: Architecture | Network,
    network: Network,
    X: Array,
    y: Array,
    recipe: Recipe,
    groups: Array,
    rng: np.random.Generator,
) -> RecipeRun:
    """Hold out a fifth of the `groups`, each of which is the copies of one row."""
    rows = np.sort(rng.permutation(len(X))[:_MAX_ROWS])
    distinct = rng.permutation(np.unique(groups[rows]))
    if len(distinct) < 2:
        raise InputError("A recipe needs two distinct rows: one to train on, and one to hold out.")
    is_held = np.isin(groups[rows], distinct[: int(np.ceil(_HELD_OUT_FRACTION * len(distinct)))])
    training, held = rows[~is_held], rows[is_held]
    arguments = y[training], recipe, (X[held], y[held])
    analysis = analyze(model, X[training], device=network._device)
    forecast = analysis.simulate(*arguments, initial=network)
    return RecipeRun(
        forecast, network.train_with(X[training], *arguments), len(training), len(held)
    )
