import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tangentkit
from tangentkit._paper.images import Images
from tangentkit._paper.run_config import RunConfig


class Counting:
    """A trial that records its calls, and is interrupted at one of them."""

    __name__ = "trial"

    def __init__(self, stop_at=None):
        self.calls, self.stop_at = [], stop_at

    def __call__(self, images, seed):
        if seed == self.stop_at:
            raise KeyboardInterrupt
        self.calls.append(seed)
        return {"value": np.float64(seed) / 3 + images.X.sum(), "limit": np.inf}


def images(fill):
    return [Images("data", np.full((2, 2), fill), np.arange(2))]


def test_an_interrupted_sweep_resumes_where_it_stopped(tmp_path):
    grid = {"images": images(1), "seed": range(4)}
    with pytest.raises(KeyboardInterrupt):
        RunConfig(False, [], tmp_path).sweep(Counting(stop_at=2), **grid)
    resumed = Counting()
    table = RunConfig(False, [], tmp_path).sweep(resumed, **grid)
    assert resumed.calls == [2, 3]
    assert table.equals(RunConfig(False, []).sweep(Counting(), **grid))


def test_other_data_of_the_same_name_is_not_reused(tmp_path):
    config = RunConfig(False, [], tmp_path)
    values = [config.sweep(Counting(), images=images(fill), seed=[0]).value[0] for fill in (1, 2)]
    assert values == [4, 8]


def test_a_trial_of_other_code_is_not_reused(tmp_path):
    copy = tmp_path / "tangentkit"
    shutil.copytree(Path(tangentkit.__file__).parent, copy, ignore=lambda *_: ["__pycache__"])
    program = (
        "import pathlib; from tangentkit._paper.run_config import RunConfig; "
        "config = RunConfig(False, [], pathlib.Path('trials')); "
        "config.sweep(dict, seed=[0]); print(config.reused)"
    )

    def reused():
        return int(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path))

    assert [reused(), reused()] == [0, 1]
    with (copy / "_training" / "descent.py").open("a") as source:
        source.write("edited = True\n")
    assert reused() == 0


@pytest.mark.parametrize("damage", [b"", b'[{"value": 1', b"\xff\xfe\xfd", b"[]", b"7", b"[{}]"])
def test_a_damaged_trial_is_run_again(tmp_path, damage):
    config = RunConfig(False, [], tmp_path)
    whole = config.sweep(Counting(), images=images(1), seed=[0])
    next(tmp_path.iterdir()).write_bytes(damage)
    assert config.sweep(Counting(), images=images(1), seed=[0]).equals(whole)


def test_a_trial_with_one_digit_changed_is_run_again(tmp_path):
    config = RunConfig(False, [], tmp_path)
    config.sweep(Counting(), images=images(1), seed=[0])
    path = next(tmp_path.iterdir())
    path.write_bytes(path.read_bytes().replace(b"4.0", b"5.0"))
    assert config.sweep(Counting(), images=images(1), seed=[0]).value[0] == 4


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_rows_of_any_size_get_unit_length(scale):
    X, _ = images(scale)[0].two_classes(2, np.random.default_rng(0))
    np.testing.assert_allclose(X, 0.5**0.5)
