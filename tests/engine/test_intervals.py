import numpy as np
import pytest

from pgengine import intervals
from pgengine.intervals import compare, iqm, student_t, summarise

SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(size=size),
    "at a ceiling": lambda rng, size: np.minimum(rng.normal(size=size), 0),
    "solves it or not": lambda rng, size: rng.normal(size=size) + 10 * (rng.random(size) < 0.5),
}
REPEATS = 400


def allowance(rate):
    """Three standard errors of a rate that is measured from REPEATS experiments."""
    return 3 * (rate * (1 - rate) / REPEATS) ** 0.5


def summary(scores):
    return summarise("return", [float(score) for score in scores])


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(intervals, "_RESAMPLES", 1000)


def test_iqm_drops_a_quarter_at_each_end():
    assert iqm([100, 1, 2, 3, 4, 5, 6, -100]) == 3.5
    assert iqm([1, 2, 3, 7, 100]) == 4
    assert iqm([1, 2, 6]) == 3


@pytest.mark.parametrize(("freedom", "tabled"), [(4, 2.7764), (5, 2.5706), (9, 2.2622), (30, 2.0423), (100, 1.984)])
def test_student_t_agrees_with_the_tables(freedom, tabled):
    assert student_t(freedom) == pytest.approx(tabled, abs=1e-3)


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("runs", "promised"), [(5, 1 - 2 / 2**5), (10, 0.95)])
def test_intervals_hold_the_truth(shape, runs, promised):
    rng = np.random.default_rng(0)
    truth = iqm(SHAPES[shape](rng, 200_000))
    found = [summary(scores).interval for scores in SHAPES[shape](rng, (REPEATS, runs))]
    assert np.mean([low <= truth <= high for low, high in found]) > promised - allowance(promised)


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize(
    ("shape", "runs", "spread"),
    [*((shape, (5, 5), 1) for shape in SHAPES), ("normal", (10, 10), 1), ("normal", (5, 20), 3)],
)
def test_false_alarms_are_rare(shape, runs, spread):
    rng, draw = np.random.default_rng(0), SHAPES[shape]
    found = [compare(summary(spread * draw(rng, runs[0])), summary(draw(rng, runs[1]))) for _ in range(REPEATS)]
    assert np.mean([each.verdict != "within_noise" for each in found]) < 0.05 + allowance(0.05)


@pytest.mark.usefixtures("quick")
def test_a_real_difference_is_found():
    rng = np.random.default_rng(0)
    pairs = [(summary(rng.normal(2, size=10)), summary(rng.normal(size=10))) for _ in range(100)]
    assert np.mean([compare(a, b).verdict == "a_better" for a, b in pairs]) > 0.8
    assert np.mean([compare(b, a).verdict == "b_better" for a, b in pairs]) > 0.8


def test_too_few_runs_give_no_interval_and_no_verdict():
    few, many = summary([1, 2, 3, 4]), summary(range(100, 110))
    assert (few.interval, few.note) == (None, "An interval needs at least 5 runs.")
    assert many.note is None
    assert (compare(many, few).verdict, compare(many, few).interval) == ("too_few_runs", None)


def test_equal_scores_are_no_proof_and_no_difference():
    assert "up to 45% of seeds" in summary([500] * 5).note
    assert {compare(summary([0.1] * 5), summary([0.1] * runs)).verdict for runs in range(5, 20)} == {"within_noise"}


def test_the_order_of_runs_changes_nothing():
    scores = np.random.default_rng(0).normal(size=12)
    assert summary(scores).interval == summary(scores[::-1]).interval
