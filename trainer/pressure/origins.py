"""Sorting the episodes into kinds of operation, by the sensor that each reaches first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipehark.edge.pressure.arrival import Place, locate
from pipehark.trainer.pressure.episodes import Episode, Study
from pipehark.trainer.pressure.geometry import Geometry, delays_from, first_reached
from pipehark.trainer.pressure.relations import RelationFit

_FEWEST_TO_COMPARE = 10
_ODD_ERROR = 4
_MOST_WITH_SPARES = 8  # with more sensors, spare relations would take the model past 64 kB
_TWIN_GAIN = 0.7


@dataclass
class OriginFit:
    sensor: int
    fits: list[RelationFit]

    def misfit(self, episode: Episode) -> float:
        return max((fit.misfit(episode) for fit in self.fits), default=0.0)


def find_origins(study: Study, geometry: Geometry, rate_hz: float) -> list[OriginFit]:
    """The commonest first. Sets each episode's `origin` or `excused`."""
    origins: list[OriginFit] = []
    # Where no delay shows, arrival times are noise.
    first = {one: first_reached(one) if geometry.measured_s else int(one.spreads.argmax()) for one in study.episodes}
    waiting = [episode for episode in study.episodes if episode.plain]
    while unused := [one for one in waiting if first[one] not in [origin.sensor for origin in origins]]:
        sensor = int(
            np.bincount([first[one] for one in unused], [1 + 9 * bool(one.arrivals) for one in unused]).argmax()
        )
        founders = [one for one in unused if first[one] == sensor]
        origin = _fit(study, sensor, [one for one in founders if one.arrivals] or founders, geometry, rate_hz)
        explained = [one for one in waiting if origin.misfit(one) < 1]
        if explained:
            origins.append(origin)
        done = explained or founders
        waiting = [one for one in waiting if one not in done]
    _assign(study.episodes, origins)
    members = [[one for one in study.episodes if one.origin == index and one.plain] for index in range(len(origins))]
    origins = [
        _fit(study, origin.sensor, own, geometry, rate_hz) for origin, own in zip(origins, members, strict=True) if own
    ]
    _assign(study.episodes, origins)
    _excuse(study, origins, geometry, rate_hz)
    for episode in study.episodes:
        # The user called it normal, so the nearest origin's bars must make room for it.
        if episode.origin is None and episode.excused is None and origins:
            episode.origin = int(np.argmin([origin.misfit(episode) for origin in origins]))
    return origins


def place_of(episode: Episode, geometry: Geometry, rate_hz: float) -> Place | None:
    return locate(episode.arrivals, geometry.travel_s, rate_hz) if geometry.travel_s else None


def _assign(episodes: Sequence[Episode], origins: Sequence[OriginFit]) -> None:
    for episode in episodes:
        misfits = [origin.misfit(episode) for origin in origins]
        episode.origin = int(np.argmin(misfits)) if min(misfits, default=1) < 1 else None


def _excuse(study: Study, origins: Sequence[OriginFit], geometry: Geometry, rate_hz: float) -> None:
    """A pump start, or operations at both ends at once, would widen the bars for all leaks; arrival times need not."""
    odd = [one for one in study.episodes if one.origin is None]
    for index, origin in enumerate(origins):
        own = [one for one in study.episodes if one.origin == index and one.plain]
        if len(own) >= _FEWEST_TO_COMPARE:
            errors = np.array([max((fit.relative_error(one) for fit in origin.fits), default=0) for one in own])
            odd += [
                one
                for one, error in zip(own, errors, strict=True)
                if error > _ODD_ERROR * np.quantile(errors, 0.8) + 0.03
            ]
    for episode in odd:
        place = place_of(episode, geometry, rate_hz)
        if place and geometry.travel_s and (sensor := place.surely_beyond(max(geometry.travel_s))) is not None:
            episode.origin, episode.excused = None, sensor


def _fit(study: Study, sensor: int, episodes: Sequence[Episode], geometry: Geometry, rate_hz: float) -> OriginFit:
    """Each sensor follows the one that the wave passed before it, and the one before that in case the first fails.

    Where no wave is seen to pass, it follows the two that feel these operations most.
    """
    delays = delays_from(sensor, episodes)
    if geometry.travel_s is not None:
        expected = np.abs(np.array(geometry.travel_s) - geometry.travel_s[sensor]) * rate_hz
        delays = np.where(np.isfinite(delays), delays, expected)
    delays = np.nan_to_num(delays) / study.front.timing.tick_samples
    plainness = np.median([episode.spreads for episode in episodes], axis=0)
    order = sorted(
        range(len(delays)), key=lambda channel: (channel != sensor, delays[channel] // 2, -plainness[channel])
    )
    drivers = 2 if len(order) <= _MOST_WITH_SPARES else 1
    fits = [
        RelationFit(
            study, episodes, driver=driver, follower=follower, delay=float(max(0, delays[follower] - delays[driver]))
        )
        for place, follower in enumerate(order)
        for driver in (order[:place][-drivers:] if geometry.travel_s else order[:place][:drivers])
    ]
    # Two sensors that move as one, with no delay, lie in one zone. Which moves more says only which valve was nearer.
    quantum = study.front.timing.quantum
    apart = [
        fit
        for fit in fits
        if fit.relation.resolved or fit.relation.gain / np.divide(*quantum[fit.relation.channels]) < _TWIN_GAIN
    ]
    return OriginFit(sensor, apart or fits)
