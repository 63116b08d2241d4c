"""The default recipe's kernels against float references."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter

from pipehark.edge.dsp.ramp import fit_ramp
from pipehark.edge.dsp.relation import AXIS_BITS, TAP_BITS, residual_steps, state_steps
from pipehark.edge.dsp.running import recent_peaks, window_means
from pipehark.edge.dsp.ticks import TICK_BITS, decimate, despike

FULL = 1 << TICK_BITS
NOISE = np.random.default_rng(0).normal(size=(300, 2))
SIGNALS = {
    "noise": NOISE * 1000,
    "constant": np.full((300, 2), 77),
    "clipped": np.clip(NOISE * 1000, -500, 500),
    "coarse": np.round(NOISE) * 4096,
    "full-scale": np.sign(NOISE) * FULL,
}
signals = pytest.mark.parametrize("samples", [one.astype(np.int32) for one in SIGNALS.values()], ids=SIGNALS)


@signals
@pytest.mark.parametrize("reach", [1, 2])
def test_despike(samples, reach):
    median = np.median(sliding_window_view(samples, 2 * reach + 1, axis=0), axis=2)
    middle = samples[reach:-reach]
    expected = np.where(np.abs(middle - median) > 600, median, middle)
    np.testing.assert_array_equal(despike(samples, np.full(2, 600, np.int32), reach), expected)


@signals
@pytest.mark.parametrize("tick", [1, 4, 11])
def test_decimate(samples, tick):
    triangle = np.convolve(np.ones(tick), np.ones(tick)) / tick**2
    expected = sliding_window_view(samples, len(triangle), axis=0)[::tick] @ triangle
    np.testing.assert_allclose(decimate(samples, tick), expected, rtol=0, atol=0.5 + 1e-6)


@signals
def test_residual(samples, rng):
    pair, size = samples.astype(np.int64), np.abs(samples).max()
    axes = np.array([[1, -1]]) * max(1, (1 << AXIS_BITS) // size)
    taps = np.rint(rng.uniform(-1, 1, (2, 2, 8)) * (1 << TAP_BITS)).astype(np.int32)
    state = np.clip(lfilter(np.ones(4) / 4, 1, pair @ axes[0] / 2**AXIS_BITS), -4, 4)
    steps = np.diff(pair, axis=0, prepend=0).T.astype(float)
    terms = [lfilter(taps[t, s] / 2**TAP_BITS, 1, steps[s] * state**t) for t in range(2) for s in range(2)]
    found = residual_steps(state_steps(pair, np.zeros(2, np.int64), axes, 4), taps, 12)[0] / 2**TAP_BITS
    np.testing.assert_allclose(found, (steps[1] - sum(terms))[12:], rtol=0, atol=8 + size * 0.02)


@signals
def test_window_means_survive_sums_that_wrap(samples):
    sums = np.vstack([[0, 0], samples]).cumsum(axis=0, dtype=np.int64) + (np.iinfo(np.int64).max - 5)
    found = window_means(sums, np.array([50, 300]), np.array([[3, 20]]))
    np.testing.assert_allclose(found[:, 0].T, [samples[27:47].mean(axis=0), samples[277:297].mean(axis=0)])


def test_recent_peaks(rng):
    values = rng.normal(size=(3, 50))
    np.testing.assert_array_equal(recent_peaks(values, 7), sliding_window_view(values, 7, axis=1).max(axis=2))


@pytest.mark.parametrize("height", [-FULL, -5000, 5000])
def test_a_clean_ramp_is_recovered(height):
    ramp = fit_ramp(np.rint(height * np.clip((np.arange(200) - 80) / 25, 0, 1)), noise=1)
    assert (ramp.onset, ramp.length, ramp.height) == pytest.approx((80, 25, height), rel=1e-3)


def test_a_noisy_ramp_knows_its_own_spread(rng):
    clean = -150 * np.clip((np.arange(200) - 100) / 40, 0, 1)
    ramps = [fit_ramp(np.rint(clean + rng.normal(0, 30, 200)), noise=30) for _ in range(100)]
    assert 0.6 < np.sqrt(np.mean([((ramp.onset - 100) / ramp.onset_spread) ** 2 for ramp in ramps])) < 1.4


def test_a_constant_has_no_ramp():
    assert fit_ramp(np.full(50, 9), noise=1).height == 0
