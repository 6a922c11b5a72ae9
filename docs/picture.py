"""Draw the README's picture: the recipe's figure of `make demo`."""

from dataclasses import replace
from pathlib import Path

from tangentkit import Recipe
from tangentkit._data.dataset import bundled_digits
from tangentkit._report.drawing import drawn
from tangentkit._report.findings import investigate
from tangentkit._report.settings import Settings

RECIPE = Recipe(learning_rate=1, steps=100, momentum=0.9, batch_size=32)


def draw(settings: Settings, path: Path) -> None:
    run = investigate(bundled_digits(), replace(settings, recipe=RECIPE)).recipe_run
    with drawn(run.draw, panels=3, height=2.5) as figure:
        figure.savefig(path, dpi=130)


if __name__ == "__main__":
    draw(Settings(), Path(__file__).with_name("picture.png"))
