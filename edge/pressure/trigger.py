"""Making one disturbance one suspicion, although slow windows go on showing it for minutes."""

import numpy as np

from pipehark.edge.dsp.fixed import Floats
from pipehark.edge.pressure.front import FAST, Timing

_BRIEF_BEATS = 2
_CALM_BEATS = 4
_CALM_SHARE = 0.8


class Trigger:
    """Once disarmed, it waits for a calm spell. A slow scale is stale until it has been calm on later ticks alone."""

    def __init__(self, timing: Timing) -> None:
        self._kinds, self._reach = timing.kinds(), timing.spans() + timing.memory
        self._brief = np.array(timing.scales) <= _BRIEF_BEATS * timing.beat
        self._calm_ticks = _CALM_BEATS * timing.beat
        self._stale = np.zeros(len(self._kinds), bool)
        self._loud = 0
        self._armed = self.idle = True

    def disarm(self, stop: int) -> None:
        self._armed = self.idle = False
        self._loud, self._stale = stop, self._kinds != FAST

    def fires(self, stop: int, features: Floats, by_scale: Floats, over: bool) -> bool:
        """Take each window in turn, and say whether one that is `over` the threshold shows something new."""
        if self.idle:
            return over
        loud, clear_of_it = by_scale > _CALM_SHARE, stop - self._loud >= self._reach
        # A stale scale that is loud on later ticks alone shows that the disturbance goes on, as a leak that grows.
        if (self._stale & clear_of_it & loud).any():
            self.disarm(stop)
            return False
        self._stale &= ~clear_of_it
        if self._armed:
            self.idle = not self._stale.any()
            return over and self._fresh(features, by_scale) >= min(1.0, features.max())
        if loud[self._brief].any() or self._fresh(features, by_scale) > _CALM_SHARE:
            self._loud = stop
        self._armed = stop - self._loud >= self._calm_ticks
        return False

    def _fresh(self, features: Floats, by_scale: Floats) -> float:
        """The highest feature, without the stale scales."""
        fresh = features.copy()
        for kind in set(self._kinds[self._stale].tolist()):
            fresh[kind] = min(fresh[kind], by_scale[(self._kinds == kind) & ~self._stale].max(initial=0))
        return float(fresh.max())
