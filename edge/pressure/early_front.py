"""The matched filter for the faintest leaks.

A wave from beyond the driver reaches the follower one delay later. From a leak between them it comes up to two
delays early, and a little less faded. The driver's own front says when to look and for what shape. So this is one test
for each fall in pressure, where the plain shortfall is one for each tick, and it can afford a lower bar.
"""

import numpy as np

from pipehark.edge.dsp.fixed import Floats, Int64s
from pipehark.edge.dsp.ramp import fit_ramp
from pipehark.edge.dsp.relation import TAP_BITS
from pipehark.edge.pressure.front import Relation

WINDOW_BEATS = 8
LEADS = np.array([0.2, 0.4, 0.7, 1.1, 1.6])  # in delays
_ONSET_BEATS = (3.5, 5.0)  # where in the window the front must begin


class EarlyFront:
    def __init__(self, relation: Relation, beat: int) -> None:
        self._beat = beat
        self._time = np.arange(WINDOW_BEATS * beat)
        self._taps = relation.taps[0, 0] / (1 << TAP_BITS)
        self._leads = LEADS[:, None] * relation.delay
        # The follower's own taps are its echo, whose size tells how much a wave fades in two delays.
        echo = np.clip(abs(relation.taps[0, 1].sum()) / (1 << TAP_BITS), 0.15, 1)
        self._unfaded = echo ** (-LEADS[:, None] / 2)
        # Generalised least squares: weigh against the residual's own noise and drift, with its level unknown.
        inverse = np.linalg.inv(relation.covariance.astype(np.float64)[np.abs(self._time[:, None] - self._time)])
        level = inverse.sum(axis=0)
        self._precision = inverse - np.outer(level, level) / level.sum()

    def match(self, driver: Int64s, residual: Floats, noise: float) -> tuple[Floats, Floats] | None:
        """For each lead, in spreads: how well the residual matches a leak, and how well a real one would.

        None unless the driver began to fall at the right place in the window.
        """
        beat = self._beat
        quarter = max(1, beat // 4)
        fall = np.convolve(driver[: 3 * beat].mean() - driver, np.ones(quarter) / quarter)[: len(driver)]
        deepest = int(np.argmax(fall >= 0.9 * fall.max()))
        ramp = fit_ramp(driver[: deepest + beat], noise=noise)
        if ramp.height >= 0 or not _ONSET_BEATS[0] <= ramp.onset / beat <= _ONSET_BEATS[1]:
            return None

        def wave(lead: Floats | float) -> Floats:
            return ramp.height * np.clip((self._time + lead - ramp.onset) / ramp.length, 0, 1)

        surplus = self._unfaded * wave(self._leads) - wave(0)
        templates = np.array([np.convolve(row, self._taps)[: len(driver)] for row in surplus])
        weights = templates @ self._precision
        expected = np.sqrt(np.maximum(np.einsum("ij,ij->i", weights, templates), 1e-12))
        return weights @ (residual - residual[0]) / expected, expected
