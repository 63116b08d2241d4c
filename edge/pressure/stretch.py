"""The samples since the last gap, and looking back in them to the disturbance that raised an alarm."""

from typing import NamedTuple

import numpy as np

from pipehark.edge.dsp.fixed import Floats, Int64s
from pipehark.edge.pressure.arrival import LEAD_IN_BEATS, STIRRED_SPREADS, Place, arrivals, locate, stir
from pipehark.edge.pressure.evidence import NEVER, Evidence
from pipehark.edge.pressure.front import RESOLVED_TICKS, PhysicsFront
from pipehark.edge.pressure.ticker import Ticker

_LOOK_BACK_BEATS = 14
_APART_BEATS = 2


class Onset(NamedTuple):
    """`stop` is where a sensor first plainly moved, and `time_s` is the first arrival."""

    stop: int
    time_s: float
    falling: bool
    place: Place | None


class Stretch:
    def __init__(self, front: PhysicsFront, rate_hz: float, start: int) -> None:
        self._front, self._rate_hz, self._start = front, rate_hz, start
        self.ticker, self.evidence = Ticker(front.timing), Evidence(front)
        self.can_place = (front.transit_s or 0) * rate_hz >= RESOLVED_TICKS

    def time_s(self, stops: Int64s | int) -> Floats:
        """Of the last sample that went into each stop."""
        return (self._start + self.ticker.samples_fed(stops) - 1) / self._rate_hz

    def onset(self, began: int, stop: int) -> Onset | None:
        """The start of the last disturbance up to stop `began`, judged from what was known at `stop`."""
        front, beat = self._front, self._front.timing.beat
        first = max(began - _LOOK_BACK_BEATS * beat, LEAD_IN_BEATS * beat)
        stops = np.arange(first, stop + 1)
        stirred = stir(self.evidence.ledger, front, stops)
        stirred[stops - LEAD_IN_BEATS * beat - beat // 2 < self.evidence.since[:, None]] = 0
        moving = np.flatnonzero(stirred.max(axis=0, initial=0) > STIRRED_SPREADS)
        starts = moving[np.diff(moving, prepend=-NEVER) > _APART_BEATS * beat]
        starts = starts[first + starts <= began + beat // 2]
        if not len(starts) or starts[-1] == 0:
            return None
        start = int(starts[-1])
        found = arrivals(self.ticker.samples, front, stirred[:, start:], first + start)
        heard = [arrival for arrival in found if arrival]
        if not heard:
            return None
        place = locate(found, front.travel_s, self._rate_hz) if front.travel_s and self.can_place else None
        time_s = float(self._start + min(heard).sample + front.timing.spike_reach) / self._rate_hz
        return Onset(first + start, time_s, all(arrival.height < 0 for arrival in heard), place)
