import numpy as np
import pytest
from scipy.signal import lfilter

from pipehark.edge.latch import LatchRule
from pipehark.errors import InputError
from pipehark.trainer.budget import DAY_S, calibrate, count_alarms, held_out_scores

RULE = LatchRule(need=2, of=3, clear_after=10)
TAILS = {
    "noise": lambda rng, n: np.abs(lfilter([0.6], [1, -0.8], rng.normal(size=n))),
    "exponential": lambda rng, n: rng.exponential(size=n),
    "heavy": lambda rng, n: rng.pareto(2, n),
}


def calibrated(scores, per_day):
    return calibrate([scores], hop_s=1, rule=RULE, false_alarms_per_day=per_day, floor=0)


@pytest.mark.parametrize("tail", ["noise", "exponential"])
def test_an_extrapolated_threshold_keeps_the_budget_on_fresh_days(rng, tail):
    fresh = TAILS[tail](rng, 10 * DAY_S)
    thresholds = [calibrated(TAILS[tail](rng, 1800), 1).threshold for _ in range(20)]
    levels = RULE.sustained(fresh)
    alarms = [np.sum((levels[1:] > threshold) & (levels[:-1] <= threshold)) for threshold in thresholds]
    assert np.mean(alarms) <= 10 * 1.3
    assert np.median(thresholds) < 1.5 * levels.max()


@pytest.mark.parametrize("tail", TAILS)
def test_long_recordings_set_the_threshold_by_counting(rng, tail):
    result = calibrated(TAILS[tail](rng, 2 * DAY_S), 20)
    assert result.supported and 20 <= result.held_out_alarms < 40
    assert 10 <= count_alarms([TAILS[tail](rng, 2 * DAY_S)], RULE, result.threshold) <= 48
    assert len(result.sentences()) == 1


def test_short_recordings_say_so(rng):
    result = calibrated(TAILS["noise"](rng, 3600), 1 / 30)
    assert not result.supported and result.held_out_alarms == 0
    words = " ".join(result.sentences())
    assert all(
        part in words for part in ("too short", "one false alarm in 30 days", "72 false alarms a day", "90 days")
    )


def test_a_smaller_budget_never_lowers_the_threshold(rng):
    scores = TAILS["noise"](rng, DAY_S)
    assert np.all(np.diff([calibrated(scores, per_day).threshold for per_day in np.geomspace(300, 0.01, 12)]) >= 0)


def test_nothing_to_count_is_an_error():
    with pytest.raises(InputError, match="too short"):
        calibrated(np.ones(1), 1)


def test_held_out_windows_and_their_neighbours_are_never_fitted():
    def fit(fitted):
        return lambda held: np.abs(held - fitted.T).min(axis=1)

    scores = held_out_scores([np.arange(70.0)[:, None], 1000 + np.arange(30.0)[:, None]], fit, guard=3)
    assert [len(piece) for piece in scores] == [25, 25, 20, 5, 25]
    assert np.concatenate(scores).min() == 4
