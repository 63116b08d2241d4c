"""Looking back from an alarm to the disturbance that raised it."""

from typing import NamedTuple

import numpy as np

from pipehark.edge.pressure.arrival import LEAD_IN_BEATS, STIRRED_SPREADS, Place, arrivals, locate, stir
from pipehark.edge.pressure.evidence import NEVER, Evidence
from pipehark.edge.pressure.front import RESOLVED_TICKS, PhysicsFront
from pipehark.edge.pressure.ticker import Ticker

_LOOK_BACK_BEATS = 14
_APART_BEATS = 2


class Onset(NamedTuple):
    """`stop` is where a sensor first plainly moved, and `sample` the first arrival."""

    stop: int
    sample: float
    falling: bool
    place: Place | None


def find_onset(
    ticker: Ticker, evidence: Evidence, front: PhysicsFront, rate_hz: float, began: int, stop: int
) -> Onset | None:
    """The start of the last disturbance up to stop `began`, judged from what was known at `stop`."""
    beat = front.timing.beat
    first = max(began - _LOOK_BACK_BEATS * beat, LEAD_IN_BEATS * beat)
    stops = np.arange(first, stop + 1)
    stirred = stir(evidence.ledger, front, stops)
    stirred[stops - LEAD_IN_BEATS * beat - beat // 2 < evidence.since[:, None]] = 0
    moving = np.flatnonzero(stirred.max(axis=0, initial=0) > STIRRED_SPREADS)
    starts = moving[np.diff(moving, prepend=-NEVER) > _APART_BEATS * beat]
    starts = starts[first + starts <= began + beat // 2]
    if not len(starts) or starts[-1] == 0:
        return None
    start = int(starts[-1])
    found = arrivals(ticker.samples, front, stirred[:, start:], first + start)
    heard = [arrival for arrival in found if arrival]
    if not heard:
        return None
    place = (
        locate(found, front.travel_s, rate_hz)
        if front.travel_s and max(front.travel_s) * rate_hz >= RESOLVED_TICKS
        else None
    )
    return Onset(first + start, min(heard).sample, all(arrival.height < 0 for arrival in heard), place)
