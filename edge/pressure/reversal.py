"""Telling that a leak has stopped: the step that it left in the residuals is undone, as abruptly as it came.

Levels alone would not do. Drift, or a valve, can bring a pressure back while the leak runs on.
"""

import numpy as np

from pipehark.edge.dsp.fixed import Floats, Int64s
from pipehark.edge.pressure.evidence import Evidence
from pipehark.edge.pressure.front import PhysicsFront

SETTLE_BEATS = 8
_MEAN_BEATS = 2
_APART_BEATS = 14
_TOLERANCE = 0.3


class Reversal:
    def __init__(self, front: PhysicsFront) -> None:
        self._front, beat = front, front.timing.beat
        self._mean, self._apart = _MEAN_BEATS * beat, _APART_BEATS * beat
        self._settled = 0
        scale = int(np.abs(np.array(front.timing.scales) - 2 * beat).argmin())
        self._bars = np.array([one.bar[scale] for one in front.relations] or 6 * front.spread[:, scale])
        self._owners = [index for index, origin in enumerate(front.origins) for _ in origin.relations] or [0]
        self.forget()

    def forget(self) -> None:
        self._step: Floats | None = None

    def remember(self, evidence: Evidence, stop: int) -> None:
        """A leak has settled. A second one adds to the first, so that both must stop."""
        step = self._steps(evidence, np.array([stop]))[:, 0]
        self._step = step if self._step is None else self._step + step
        self._settled = stop

    def restart(self) -> None:
        """Stops count from zero again."""
        self._settled = 0

    def seen(self, evidence: Evidence, stops: Int64s) -> np.ndarray:
        """For each stop, whether the remembered step has just been undone."""
        plain = np.zeros(len(self._bars), bool) if self._step is None else self._step < -self._bars
        # Unless every origin's residuals show the step, an operation of that origin could mimic its undoing.
        if self._step is None or set(np.compress(plain, self._owners)) != set(self._owners):
            return np.zeros(len(stops), bool)
        # Twice in a row, between settled levels, so that no passing wave can do it.
        left = [self._steps(evidence, stops - back)[plain] / self._step[plain, None] + 1 for back in (0, self._mean)]
        return (np.abs(left) < _TOLERANCE).all(axis=(0, 1)) & (stops >= self._settled + self._apart + self._mean)

    def is_back(self, evidence: Evidence, onset: int, stop: int) -> bool:
        """Whether every sensor has already returned most of the way from its dip."""
        beat = self._front.timing.beat
        part = max(1, beat // 4)
        since_onset = [(back, part) for back in range(0, max(1, stop - onset), max(1, part // 2))]
        levels = evidence.ledger.levels(np.array([stop]), [*since_onset, (stop - onset + beat, beat)])[..., 0]
        falls = ((levels[:, -1:] - levels[:, :-1]) / self._front.spread[:, :1])[evidence.since < onset - 2 * beat]
        return bool(falls.size and falls[:, 0].max() < min(4, falls.max() / 4))

    def _steps(self, evidence: Evidence, stops: Int64s) -> Floats:
        """NaN where a window would reach into a fault."""
        ledger, relations = evidence.ledger, self._front.relations
        levels = (ledger.residual_levels if relations else ledger.levels)(
            stops, [(0, self._mean), (self._apart, self._mean)]
        )
        sound = evidence.usable(stops) if relations else stops - evidence.since[:, None]
        return np.where(sound > self._apart, levels[:, 0] - levels[:, 1], np.nan)
