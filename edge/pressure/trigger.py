"""Making one disturbance one suspicion, although slow windows go on showing it for minutes."""

import numpy as np

from pipehark.edge.dsp.fixed import Floats
from pipehark.edge.pressure.front import FAST, Timing

_CALM_BEATS = 4
_CALM_SHARE = 0.8


class Trigger:
    """Once disarmed, it waits for a calm spell. A slow scale is stale until it has itself been calm on later ticks."""

    def __init__(self, timing: Timing) -> None:
        self._kinds, self._reach = timing.kinds(), timing.spans() + timing.memory
        self._calm_ticks = _CALM_BEATS * timing.beat
        self._stale = np.zeros(len(self._kinds), bool)
        self._judged = self._loud = 0
        self._armed = self.idle = True

    def disarm(self, stop: int) -> None:
        self._armed = self.idle = False
        self._judged = self._loud = stop
        self._stale = self._kinds != FAST

    def fires(self, stop: int, features: Floats, by_scale: Floats, over: bool) -> bool:
        """Take each window in turn, and say whether one that is `over` the threshold shows something new."""
        if self.idle:
            return over
        self._stale &= (stop - self._judged < self._reach) | (by_scale > _CALM_SHARE)
        if self._armed:
            self.idle = not self._stale.any()
            return over and self._fresh(features, by_scale) >= min(1.0, features.max())
        if self._fresh(features, by_scale) > _CALM_SHARE:
            self._loud = stop
        self._armed = stop - self._loud >= self._calm_ticks
        return False

    def _fresh(self, features: Floats, by_scale: Floats) -> float:
        """The highest feature, without the stale scales."""
        fresh = features.copy()
        for kind in set(self._kinds[self._stale].tolist()):
            fresh[kind] = min(fresh[kind], by_scale[(self._kinds == kind) & ~self._stale].max(initial=0))
        return float(fresh.max())
