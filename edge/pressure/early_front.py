"""Tests for a front that reaches the follower too soon.

A wave from beyond the driver reaches the follower one delay later. From a leak between them it comes up to two delays
early, and a little less faded. The driver's own front says when to look and for what shape. So this is one test for
each fall in pressure, where the plain shortfall is one for each tick, and it can afford a lower bar.
"""

import numpy as np

from pipehark.edge.dsp.fixed import Floats, Int64s
from pipehark.edge.dsp.ramp import Ramp, fit_ramp
from pipehark.edge.dsp.relation import TAP_BITS
from pipehark.edge.pressure.front import Relation

WINDOW_BEATS = 8
_LEADS = np.array([0.2, 0.4, 0.7, 1.1, 1.6])  # in delays
TESTS = len(_LEADS) + 2
_ONSET_BEATS = (3.5, 5.0)  # where in the window the front must begin
_FAINT_SPREADS = 40
_DELAY_ERROR = 0.006  # the wave speed moves with temperature


class EarlyFront:
    def __init__(self, relation: Relation, beat: int) -> None:
        self._beat, self._delay = beat, relation.delay
        self._time = np.arange(WINDOW_BEATS * beat)
        self._taps = relation.taps[0, 0] / (1 << TAP_BITS)
        # The follower's own taps are its echo, whose size tells how much a wave fades in two delays.
        echo = np.clip(abs(relation.taps[0, 1].sum()) / (1 << TAP_BITS), 0.15, 1)
        self._unfaded = echo ** (-_LEADS[:, None] / 2)
        # Generalised least squares: weigh against the residual's own noise and drift, with its level unknown.
        self._covariance = relation.covariance.astype(np.float64)[np.abs(self._time[:, None] - self._time)]
        inverse = np.linalg.inv(self._covariance)
        level = inverse.sum(axis=0)
        self._precision = inverse - np.outer(level, level) / level.sum()

    def match(self, driver: Int64s, follower: Int64s, residual: Floats, noise: float) -> tuple[Floats, Floats] | None:
        """For each of TESTS, in spreads: how early the front came, and what may add to that without a leak.

        The latter, shaped (TESTS, 3), is the test's keenness: alone, times the front's height, and times an unusual
        level. None unless the driver began to move at the right place in the window.
        """
        beat = self._beat
        change = driver - driver[: 3 * beat].mean()
        moved = np.abs(np.convolve(change, np.ones(max(1, beat // 4)))[: len(driver)])
        furthest = int(np.argmax(moved >= 0.9 * moved.max()))
        ramp = fit_ramp(driver[: furthest + beat], noise=noise)
        if ramp.height * change[-3 * beat :].mean() <= 0 or not _ONSET_BEATS[0] <= ramp.onset / beat <= _ONSET_BEATS[1]:
            return None
        residual = residual - residual[0]
        found, keenness = np.column_stack(
            [self._faint(ramp, residual), self._sharp(ramp, follower - residual, residual)]
        )
        return found, keenness[:, None] * [1, abs(ramp.height), np.square(driver, dtype=np.float64).max()]

    def _faint(self, ramp: Ramp, residual: Floats) -> Floats:
        """Matched filters, one for each lead, for leaks that hardly rise out of the noise."""
        leads = np.r_[0, _LEADS][:, None] * self._delay
        waves = ramp.height * np.clip((self._time + leads - ramp.onset) / ramp.length, 0, 1)
        waves[1:] = self._unfaded * waves[1:] - waves[0]
        templates = np.array([np.convolve(wave, self._taps)[: len(residual)] for wave in waves])
        # Far from the driver, its front is bent by an early echo, and what shows best is the lasting step.
        step = np.clip((self._time - ramp.onset + self._delay / 2) / 2, 0, 1) * ramp.height * abs(self._taps.sum())
        templates = np.vstack([templates, step])
        weights = templates @ self._precision
        response, *keenness = np.sqrt(np.maximum(np.einsum("ij,ij->i", weights, templates), 1e-12))
        # A strong front magnifies every error of the relation, and the plain shortfall finds its leak anyway.
        return np.array([weights[1:] @ residual / keenness, keenness]) / (1 + (response / _FAINT_SPREADS) ** 4)

    def _sharp(self, ramp: Ramp, predicted: Floats, residual: Floats) -> Floats:
        """For a strong leak just inside the driver: the front's time alone, whatever its height, before any echo."""
        due = round(ramp.onset + self._delay)
        near = slice(due - self._beat, min(len(residual) - 1, due + self._beat))
        terms = np.column_stack([np.gradient(predicted), predicted - predicted[near.start], np.ones(len(residual))])
        weights = np.linalg.pinv(terms[near])[0]
        spread = np.hypot(np.sqrt(weights @ self._covariance[near, near] @ weights), _DELAY_ERROR * self._delay)
        return np.array([weights @ residual[near], 1]) / spread
