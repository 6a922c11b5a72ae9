"""One look for every figure, and SVG that can stand inside a page."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, NullFormatter, NullLocator

INK, GREY = "#1f2933", "#8b95a1"
BLUE, ORANGE, GREEN, PURPLE = "#0072b2", "#d55e00", "#009e73", "#cc79a7"
# A real run, and the forecast by its own kernel, which often lies on top of it.
REAL: dict[str, Any] = {"color": INK, "lw": 5, "alpha": 0.25}
OWN_KERNEL: dict[str, Any] = {"color": GREEN, "ls": ":", "lw": 2.2, "zorder": 3}

_STYLE: dict[Any, Any] = {
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, PURPLE, GREY, INK]),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titley": 1.0,  # Placing a title by itself measures every tick, again and again.
    "font.size": 9.5,
    "grid.color": "#e9edf1",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.linewidth": 1.8,
    # Labels stay selectable text, and a user's dollar signs are not mathematics.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "xtick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.color": GREY,
    "ytick.labelcolor": INK,
}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@contextmanager
def drawn(draw: Callable[..., object], panels: int, height: float) -> Iterator[Figure]:
    """Call `draw` with one axes for each panel, and yield the figure while its style holds."""
    with mpl.rc_context(), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        layout = ConstrainedLayoutEngine()
        figure = Figure((9 if panels > 1 else 6.4, height), dpi=72, layout=layout)
        FigureCanvasSVG(figure)
        draw(*figure.subplots(1, panels, squeeze=False)[0])
        for ax in figure.axes:
            for axis in (ax.xaxis, ax.yaxis):
                if axis.get_scale() in ("log", "symlog"):
                    _label_without_mathtext(axis)
        # Left to savefig, the layout would draw the whole figure twice.
        layout.execute(figure)
        figure.set_layout_engine(None)
        yield figure


def svg(name: str, draw: Callable[..., object], panels: int = 1, height: float = 3.3) -> str:
    """`name` keeps a page's SVG ids apart."""
    buffer, empty = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with drawn(draw, panels, height) as figure, mpl.rc_context({"svg.hashsalt": name}):
        figure.savefig(buffer, format="svg", metadata=empty)
    text = buffer.getvalue()
    # Group ids repeat from figure to figure, and nothing refers to them.
    return re.sub(r'<g id="[^"]*"', "<g", text[text.index("<svg") :])


def inline(document: str) -> str:
    """Drop the namespace addresses, which HTML does not need."""
    return re.sub(r' xmlns(:xlink)?="[^"]*"', "", document, count=2)


def short_text(text: str, most: int = 16) -> str:
    printable = "".join(char if char.isprintable() else " " for char in text)
    return printable if len(printable) <= most else printable[: most - 1] + "…"


def _label_without_mathtext(axis: Any) -> None:
    low, high = sorted(axis.get_view_interval())
    if axis.isDefault_majloc and axis.get_scale() == "log" and high < 30 * low:
        axis.set_major_locator(mpl.ticker.LogLocator(subs=(1, 2, 5) if high > 4 * low else "all"))
    axis.set_major_formatter(FuncFormatter(lambda value, _: _tick(value)))
    axis.set_minor_formatter(NullFormatter())
    if high > 300 * low:  # Eight more ticks a decade would take longer to draw than all else.
        axis.set_minor_locator(NullLocator())


def _tick(value: float) -> str:
    if value == 0 or 1e-3 <= abs(value) < 1e5:
        return f"{value:,g}"
    digits, power = f"{value:.2e}".split("e")
    factor = "" if float(digits) == 1 else f"{float(digits):g}×"
    return f"{factor}10{str(int(power)).translate(_SUPERSCRIPTS)}"
