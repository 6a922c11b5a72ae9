"""A recipe's forecast beside its real run, for either report. Its JSON fields stay for good."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from tangentkit._analysis.analysis import analyze
from tangentkit._analysis.problem import is_wrapped
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._models.architecture import Architecture
from tangentkit._models.network import Network
from tangentkit._report.drawing import BLUE, OWN_KERNEL, REAL, inline, svg
from tangentkit._report.wording import Finding, cause_text
from tangentkit._training.history import History, loss_name
from tangentkit._training.recipe import Recipe

_MAX_ROWS, _HELD_OUT_FRACTION = 400, 0.2
_CURVES = ("steps", "loss", "accuracy", "validation_loss", "validation_accuracy", "diverged")
_PANELS = {
    "loss": "Training loss",
    "validation_loss": "Held-out loss",
    "validation_accuracy": "Held-out accuracy",
}
_REAL_LINE, _OWN_LINE = ("real network", REAL), ("its own kernel", OWN_KERNEL)
_INFINITE_LINE: tuple[str, dict[str, Any]] = "infinite kernel", {"color": BLUE}


@dataclass(frozen=True)
class RecipeRun:
    """`own` is by the network's own full kernel, where `forecast` is by the infinite one."""

    forecast: History
    own: History | None
    real: History
    infinite: bool
    n_training: int
    n_held_out: int

    def record(self) -> dict[str, Any]:
        return asdict(self.real.recipe) | {
            "width": self._width,
            "n_training": self.n_training,
            "n_held_out": self.n_held_out,
            "kernel": self.forecast.kernel,
            "forecast_error": _gap(self.forecast, self.real),
            "own_kernel_forecast_error": self.own and _gap(self.own, self.real),
            "forecast": _curves(self.forecast),
            "own_kernel_forecast": self.own and _curves(self.own),
            "real": _curves(self.real),
        }

    def finding(self) -> Finding:
        forecast, own, real = self.forecast, self.own, self.real
        if real.diverged or forecast.diverged:
            which = "real run" if real.diverged else "forecast"
            return f"The recipe's {which} blew up.", "Lower its learning rate, or add a warm-up."
        name, style = ("loss", ".3g") if real.accuracy is None else ("accuracy", ".1%")
        reached, expected = (getattr(each, f"validation_{name}")[-1] for each in (real, forecast))
        network = f"A real network of width {self._width:,}" if self._width else "The network"
        detail = (
            f"{network} trained on {self.n_training:,} rows, with {self.n_held_out:,} held out. "
            f"Measured against the first loss, both losses were within {_gap(forecast, real):.1%} "
            f"of {'the infinite' if self.infinite else 'its own'} kernel's forecast"
        )
        cause = ""
        if own and not own.diverged:
            detail += f", and within {_gap(own, real):.1%} of its own kernel's"
            cause = cause_text(_gap(forecast, own), _gap(own, real))
        return (
            f"The recipe reaches a held-out {name} of {reached:{style}}, and the forecast said "
            f"{expected:{style}}.",
            f"{detail}.{cause}",
        )

    def figure(self) -> str:
        return inline(svg("recipe", self.draw, panels=2 if self.real.accuracy is None else 3))

    def draw(self, *axes: Axes) -> None:
        histories = [self.real, self.forecast, self.own]
        lines = [_REAL_LINE, _INFINITE_LINE if self.infinite else _OWN_LINE, _OWN_LINE]
        for ax, (curve, title) in zip(axes, _PANELS.items(), strict=False):
            for history, (label, style) in zip(histories, lines, strict=True):
                if history:
                    ax.plot(history.steps, getattr(history, curve), label=label, **style)
            ax.set(title=title, xlabel="step")
            if curve == "validation_accuracy":
                ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes[0].set_ylabel(loss_name(self.real.recipe))
        axes[0].legend()

    @property
    def _width(self) -> int | None:
        network = self.real.network
        return None if is_wrapped(network) else int(network.width)


def _curves(history: History) -> dict[str, Any]:
    return {name: getattr(history, name) for name in _CURVES}


def _gap(history: History, other: History) -> float:
    """Return the largest gap in either loss, over the starting loss."""
    if history.diverged or other.diverged:
        return np.inf
    gaps = [getattr(history, name) - getattr(other, name) for name in ("loss", "validation_loss")]
    return float(np.abs(gaps).max() / (other.loss[0] or 1.0))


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

    def simulate(source: Architecture | Network) -> History:
        analysis = analyze(source, X[training], device=network._device)
        return analysis.simulate(*arguments, initial=network)

    # Adam scales each weight, so even an architecture's forecast of it is by the network's kernel.
    infinite = model is not network and recipe.optimizer == "sgd"
    forecast, own = simulate(model), simulate(network) if infinite else None
    if own and own.kernel != "full":  # The mean kernel's error would pass for movement.
        own = None
    real = network.train_with(X[training], *arguments)
    return RecipeRun(forecast, own, real, infinite, len(training), len(held))
