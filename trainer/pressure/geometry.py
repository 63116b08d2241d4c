"""Wave travel times between the sensors: measured from the operations, or worked out from what the user gave."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipehark.edge.pressure.front import RESOLVED_TICKS
from pipehark.errors import InputError
from pipehark.hardware.stream import Floats
from pipehark.trainer.options import TrainOptions
from pipehark.trainer.pressure.episodes import Episode, Study, study_stretches
from pipehark.trainer.pressure.timing import choose_timing

_TRIED_TRANSITS_S = (None, 6.4, 25.6)
_SPEEDS_M_S = (10, 6000)  # from a soft hose full of bubbles to sound in steel


class Geometry(NamedTuple):
    """`travel_s` places each sensor by a wave's travel time from the first; `measured_s` is the transit as timed."""

    travel_s: tuple[float, ...] | None
    first_position_m: float | None
    wave_speed_m_s: float | None
    measured_s: float | None


def check_geometry(options: TrainOptions, channels: Sequence[str]) -> None:
    positions, speed = options.positions_m, options.wave_speed_m_s
    if positions is not None:
        if len(positions) != len(channels):
            raise InputError(f"--positions needs one value for each of {', '.join(channels)}, not {len(positions)}")
        if not np.isfinite(positions).all() or len(set(positions)) < len(positions):
            raise InputError("--positions must be different finite numbers of metres")
    if speed is not None and not _SPEEDS_M_S[0] <= speed <= _SPEEDS_M_S[1]:
        raise InputError(f"--wave-speed is in m/s, from {_SPEEDS_M_S[0]} to {_SPEEDS_M_S[1]}, not {speed:g}")


def study_line(stretches: Sequence[Floats], rate_hz: float, options: TrainOptions) -> tuple[Study, Geometry]:
    """Find the transit time first, since every time scale follows from it."""
    positions = None if options.positions_m is None or len(options.positions_m) < 2 else np.array(options.positions_m)
    speed = options.wave_speed_m_s
    transit_s = float(np.ptp(positions)) / speed if positions is not None and speed else _search(stretches, rate_hz)
    study = study_stretches(stretches, choose_timing(stretches, rate_hz, transit_s))
    measured = _measure(study, rate_hz)
    measured_s = None if measured is None else float(np.nanmax(measured))
    if measured is not None and np.isnan(measured).any():
        measured = None
    if positions is not None and speed and measured_s and measured_s > 1.3 * (transit_s or 0):
        study = study_stretches(stretches, choose_timing(stretches, rate_hz, measured_s))
    if positions is not None and not speed and measured is not None and measured_s:
        speed = float(np.ptp(positions)) / measured_s
    if positions is not None and speed:
        travel_s = tuple(((positions - positions.min()) / speed).tolist())
        return study, Geometry(travel_s, float(positions.min()), speed, measured_s)
    return study, Geometry(None if measured is None else tuple(measured.tolist()), None, speed, measured_s)


def first_reached(episode: Episode) -> int:
    """The sensor that felt it first or, of those that cannot be told apart in time, most plainly."""
    heard = {channel: arrival for channel, arrival in enumerate(episode.arrivals) if arrival}
    if not heard:
        return int(episode.spreads.argmax())
    soonest = min(arrival.sample + 2 * arrival.spread for arrival in heard.values())
    tied = [channel for channel, arrival in heard.items() if arrival.sample - 2 * arrival.spread <= soonest + 1]
    return max(tied, key=lambda channel: episode.spreads[channel])


def delays_from(sensor: int, episodes: Sequence[Episode]) -> Floats:
    """In samples, how long after `sensor` each one feels these episodes; NaN where they do not agree."""
    delays = np.full(len(episodes[0].spreads), np.nan)
    for channel in range(len(delays)):
        pairs = [(one.arrivals[sensor], one.arrivals[channel]) for one in episodes if one.arrivals]
        timed = [
            (abs(late.sample - early.sample), early.spread + late.spread) for early, late in pairs if early and late
        ]
        if len(timed) > len(pairs) / 2:
            lags, spreads = np.array(timed).T
            lags = lags[spreads <= np.median(spreads)]
            if np.median(np.abs(lags - np.median(lags))) <= 0.1 * np.median(lags) + 0.5:
                delays[channel] = np.median(lags)
    return delays


def _measure(study: Study, rate_hz: float) -> Floats | None:
    """Each sensor's travel time from the one that most operations reach first, if a delay shows; NaN if unknown."""
    timed = _heard_twice(study)
    if not timed:
        return None
    firsts = np.array([first_reached(episode) for episode in timed])
    sensor = int(np.bincount(firsts).argmax())
    delays = delays_from(sensor, [episode for episode, first in zip(timed, firsts, strict=True) if first == sensor])
    return delays / rate_hz if np.nanmax(delays, initial=0) >= RESOLVED_TICKS else None


def _heard_twice(study: Study) -> list[Episode]:
    return [episode for episode in study.episodes if sum(map(bool, episode.arrivals)) > 1]


def _search(stretches: Sequence[Floats], rate_hz: float) -> float | None:
    """On a long line a short beat splits each operation into one episode a sensor, so longer ones are tried."""
    if stretches[0].shape[1] < 2:
        return None
    transit_s = None
    for tried_s in _TRIED_TRANSITS_S:
        try:
            study = study_stretches(stretches, choose_timing(stretches, rate_hz, tried_s))
        except InputError:
            break
        if len(_heard_twice(study)) >= sum(bool(episode.arrivals) for episode in study.episodes) / 2:
            measured = _measure(study, rate_hz)
            transit_s = transit_s if measured is None else float(np.nanmax(measured))
            if measured is None or np.isfinite(measured).all():
                break
    return transit_s
