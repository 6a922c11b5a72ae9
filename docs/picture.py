"""Draw the README's picture: the training figure of `tangentkit report --classes 3,8`."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from tangentkit._data.dataset import bundled_digits
from tangentkit._report.drawing import _STYLE
from tangentkit._report.findings import investigate
from tangentkit._report.plots import draw_training
from tangentkit._report.settings import Settings


def draw(settings: Settings, path: Path) -> None:
    findings = investigate(bundled_digits(), settings)
    with mpl.rc_context({**_STYLE, "text.parse_math": True}):
        figure = Figure(figsize=(9, 2.5), layout="constrained")
        draw_training(findings, *figure.subplots(1, 2))
        figure.savefig(path, dpi=130)


if __name__ == "__main__":
    draw(Settings(classes=("3", "8")), Path(__file__).with_name("picture.png"))
