import numpy as np
import pytest

from tangentkit._paper import rules

WIDTHS = np.repeat([64, 256, 1024, 4096], 3)


@pytest.mark.parametrize(
    ("measured", "verdict"),
    [
        ([0.9] * 10, "holds"),
        ([1.0] * 10, "holds"),
        ([0.9] * 9 + [5], "holds"),
        ([0.4] * 10, "loose"),
        ([0.1] * 8 + [1.1, np.inf], "fails"),
    ],
)
def test_upper_bound(measured, verdict):
    assert rules.upper_bound("x", 3 * np.array(measured), 3).verdict == verdict


@pytest.mark.parametrize(
    ("measured", "verdict"),
    [
        (30 / np.sqrt(WIDTHS), "holds"),
        (0.1 / np.sqrt(WIDTHS), "loose"),
        (1 / WIDTHS, "loose"),
        (np.ones(len(WIDTHS)), "fails"),
        (np.full(len(WIDTHS), 1e-9), "fails"),
    ],
)
def test_order_bound_forgives_a_constant_but_not_a_trend(measured, verdict):
    assert rules.order_bound("x", measured, WIDTHS**-0.5, "width", WIDTHS).verdict == verdict


@pytest.mark.parametrize(
    ("power", "verdict"), [(-0.5, "holds"), (-0.25, "holds"), (-0.05, "fails"), (0.5, "fails")]
)
def test_vanishes(power, verdict):
    ruling = rules.vanishes("x", 7 * WIDTHS**power, "width", WIDTHS)
    assert ruling.verdict == verdict
    assert ruling.figures["slope"] == pytest.approx(power)


@pytest.mark.parametrize(("mean", "verdict"), [(2.1, "holds"), (2.5, "fails"), (1.5, "fails")])
def test_equals(mean, verdict):
    assert rules.equals("x", [mean - 1, mean + 1], 2).verdict == verdict


@pytest.mark.parametrize(("times", "verdict"), [(10, "holds"), (9, "holds"), (8, "fails")])
def test_happens(times, verdict):
    assert rules.happens("it rains", np.arange(10) < times).verdict == verdict


@pytest.mark.parametrize("events", [[True], [False]])
def test_within_reach_gives_the_figures_or_defers(events):
    ruling = rules.happens("it rains", events)
    assert rules.within_reach("width", 100, 4096, ruling) == ruling
    withheld = rules.within_reach("width", 2e13, 4096, ruling)
    assert withheld.verdict == "untestable"
    assert "2.0e+13" in withheld.found


@pytest.mark.parametrize(
    ("sizes", "verdict"), [((0.1, 0.2), "loose"), ((0.1, 0.9), "holds"), ((0.9, 2), "fails")]
)
def test_both_takes_the_bound_nearer_to_failing(sizes, verdict):
    one, other = (rules.upper_bound("x", size, 1) for size in sizes)
    assert rules.both(one, other).verdict == rules.both(other, one).verdict == verdict


def test_a_missing_measurement_is_never_a_verdict():
    with pytest.raises(ValueError, match="every trial"):
        rules.upper_bound("x", [0.5, np.nan], 1)
