"""Finding a leak that began while the detector was blind.

No window spans a gap, so the leak's wave is lost. But it also moves the steady pressures against each other, in a way
that no operation does. So the settled levels from before and after a short blind spell are put to the relations.
"""

import numpy as np

from pipehark.edge.dsp.fixed import Floats, Int64s
from pipehark.edge.pressure.evidence import FLOOR, STEP_SPREADS
from pipehark.edge.pressure.front import FEATURE_NAMES, SLOW, PhysicsFront
from pipehark.edge.pressure.ledger import Ledger
from pipehark.edge.pressure.stretch import Stretch

LONGEST_S = 180.0  # over longer spells, sensors drift and operations at both ends add up
_LEVEL_BEATS = 4
_GUARD_BEATS = 2  # a failing sensor, or a leak not yet confirmed, may have spoilt the last ones
_ERROR = 0.15  # of the follower's change: the path between the two levels is unknown


class Bridge:
    def __init__(self, front: PhysicsFront) -> None:
        self._front, self._beat = front, front.timing.beat
        scales = np.array(front.timing.scales)
        self._slow = (scales >= min(self._beat, scales[-1])) & (scales <= 16 * self._beat)
        self._spread = front.spread[:, self._slow].max(axis=1)
        # With no relation, another pump setting after the gap could not be told from a leak.
        self._able = all(origin.sensor is not None and origin.relations for origin in front.origins)
        self._before: tuple[float, Floats] | None = None

    def remember(self, stretch: Stretch) -> None:
        """The stretch, or one of its channels, ends here. An older level stays if this one never settled."""
        last = stretch.evidence.ledger.ticks.stop - _GUARD_BEATS * self._beat
        if self._before is None and self._able and last > 0:
            stops = last - self._beat * np.arange(8)
            settled, levels = self._settled(stretch, stops)
            if settled.any():
                self._before = float(stretch.time_s(stops[settled.argmax()])), levels[:, settled.argmax()]

    def cross(self, stretch: Stretch, stops: Int64s) -> tuple[int, Floats] | None:
        """Once the pressures have settled again: the index of that stop, and the features of the step since."""
        if self._before is None:
            return None
        then_s, before = self._before
        settled, levels = self._settled(stretch, stops)
        late = stretch.time_s(stops) > then_s + LONGEST_S
        if not (settled | late).any():
            return None
        index, self._before = int((settled | late).argmax()), None
        features = np.full(len(FEATURE_NAMES), FLOOR)
        if not late[index]:
            features[SLOW] = max(FLOOR, self._shortfall(before, levels[:, index]))
        return index, features

    def _settled(self, stretch: Stretch, stops: Int64s) -> tuple[np.ndarray, Floats]:
        evidence = stretch.evidence
        beats = evidence.ledger.levels(stops, [(back * self._beat, self._beat) for back in range(_LEVEL_BEATS)])
        whole = stops - evidence.since.max() >= _LEVEL_BEATS * self._beat
        return whole & (np.ptp(beats, axis=1) < 4 * self._spread[:, None]).all(axis=0), beats.mean(axis=1)

    def _shortfall(self, before: Floats, after: Floats) -> float:
        """The least, over the origins, of the worst shortfall left by a gentle move from one level to the other."""
        front, memory, change = self._front, self._front.timing.memory, after - before
        ledger = Ledger(front.timing, front.relations)
        ledger.feed(
            np.rint(before + np.clip(np.arange(3 * memory) / memory - 0.5, 0, 1)[:, None] * change).astype(np.int64)
        )
        left = iter(ledger.residuals(3 * memory - 1, 3 * memory)[0])
        fell = -change > STEP_SPREADS * self._spread
        # A leak lowers every sensor. One that has fallen alone came back with an offset.
        return min(
            max(
                -next(left) / (one.bar[self._slow].max() + _ERROR * abs(change[one.follower])) * fell[one.channels[0]]
                for one in origin.relations
            )
            for origin in front.origins
        )
