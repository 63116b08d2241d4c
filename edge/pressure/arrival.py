"""When a disturbance reached each sensor, and from that where it began."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipehark.edge.dsp.fixed import Floats, Int64s
from pipehark.edge.dsp.ramp import fit_ramp
from pipehark.edge.pressure.front import PhysicsFront
from pipehark.edge.pressure.ledger import Ledger
from pipehark.edge.pressure.tape import Tape

LEAD_IN_BEATS = 3
STIRRED_SPREADS = 4.5
_CLEAR_SPREADS = 30  # by here the onset is plain, and more of the front would only bring in its curve and echoes
_POINTS_A_TICK = 12
_SPEED_ERROR = 0.01


class Arrival(NamedTuple):
    """In despiked samples from the stream's start. `height` is in quanta, and negative for a fall."""

    sample: float
    spread: float
    height: float


class Place(NamedTuple):
    """As travel time from the first sensor. `beyond` is the end sensor from whose far side it may as well have come.

    `resolution_s` is the arrivals' own spread; `spread_s` can be less, since a place must lie between the sensors.
    """

    travel_s: float
    spread_s: float
    resolution_s: float
    beyond: int | None

    def surely_beyond(self, transit_s: float) -> int | None:
        """`beyond`, unless the arrivals are so vague that a leak well inside could have given them."""
        return self.beyond if self.resolution_s < transit_s / 60 else None


def stir(ledger: Ledger, front: PhysicsFront, stops: Int64s) -> Floats:
    """How plainly each sensor is changing, in spreads, shaped (channels, stops)."""
    brief = np.array(front.timing.scales) <= front.timing.beat
    return (np.abs(ledger.sensor_contrasts(stops)[:, brief]) / front.spread[:, brief, None]).max(axis=1)


def arrivals(samples: Tape, front: PhysicsFront, stirred: Floats, first: int) -> list[Arrival | None]:
    """For each sensor that felt it. `stirred` is `stir` from stop `first` on; later samples are not used."""
    timing = front.timing
    found: list[Arrival | None] = []
    width = -(-timing.tick_samples // _POINTS_A_TICK)
    for channel, spreads in enumerate(stirred):
        # A stray peak of noise before a plain front must not be taken for it.
        felt = np.flatnonzero(spreads > np.clip(spreads.max() / 3, STIRRED_SPREADS, 2 * STIRRED_SPREADS))
        if not len(felt):
            found.append(None)
            continue
        begin = max(0, first + int(felt[0]) - LEAD_IN_BEATS * timing.beat) * timing.tick_samples
        ahead = spreads[felt[0] : felt[0] + max(2, timing.beat // 2)]
        end = first + felt[0] + min(len(ahead) - 1, np.argmax(np.r_[ahead, np.inf] > _CLEAR_SPREADS))
        values = samples.between(begin, (int(end) + 1) * timing.tick_samples - 1)[:, channel]
        points = values[: len(values) // width * width].reshape(-1, width).sum(axis=1, dtype=np.int64) // width
        if len(points) < 4:
            found.append(None)
            continue
        ramp = fit_ramp(points, noise=max(1.0, float(points[: len(points) // 3].std())))
        found.append(Arrival(begin + (ramp.onset + 0.5) * width, ramp.onset_spread * width, ramp.height))
    return found


def locate(found: Sequence[Arrival | None], travel_s: Sequence[float], rate_hz: float) -> Place | None:
    """The place that best fits two or more arrivals; for two, the paper's (L + v dt) / 2."""
    heard = [channel for channel, arrival in enumerate(found) if arrival]
    if len(heard) < 2:
        return None
    time_s, spread_s = np.array([arrival[:2] for arrival in found if arrival]).T / rate_hz
    sensors_s = np.array(travel_s)[heard]
    places_s = np.linspace(sensors_s.min(), sensors_s.max(), 2001)
    distance_s = np.abs(places_s[:, None] - sensors_s)
    weight = 1 / (spread_s**2 + (_SPEED_ERROR * (distance_s - distance_s.min(axis=1, keepdims=True))) ** 2)
    start_s = time_s - distance_s
    start_s -= (weight * start_s).sum(axis=1, keepdims=True) / weight.sum(axis=1, keepdims=True)
    misfit = (weight * start_s**2).sum(axis=1)
    misfit -= misfit.min()
    likelihood = np.exp(-misfit / 2)
    place_s = float(np.average(places_s, weights=likelihood))
    spread = float(np.sqrt(np.average((places_s - place_s) ** 2, weights=likelihood)))
    ends = {heard[int(sensors_s.argmin())]: misfit[0], heard[int(sensors_s.argmax())]: misfit[-1]}
    end = min(ends, key=lambda channel: ends[channel])
    resolution_s = float(np.hypot(*np.sort(spread_s)[:2])) / 2
    return Place(place_s, max(spread, places_s[1] - places_s[0]), resolution_s, end if ends[end] < 9 else None)
