"""Sorting the episodes into kinds of operation, by the sensor that each reaches first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipehark.trainer.pressure.episodes import Episode, Study
from pipehark.trainer.pressure.geometry import Geometry, delays_from, first_reached
from pipehark.trainer.pressure.relations import RelationFit


@dataclass
class OriginFit:
    sensor: int
    fits: list[RelationFit]

    def misfit(self, episode: Episode) -> float:
        return max((fit.misfit(episode) for fit in self.fits), default=0.0)


def find_origins(study: Study, geometry: Geometry, rate_hz: float) -> list[OriginFit]:
    """The commonest first. Sets each episode's `origin`, which stays None where no relation explains it."""
    origins: list[OriginFit] = []
    waiting = [episode for episode in study.episodes if episode.plain]
    while unused := [one for one in waiting if first_reached(one) not in [origin.sensor for origin in origins]]:
        sensor = int(
            np.bincount([first_reached(one) for one in unused], [1 + 9 * bool(one.arrivals) for one in unused]).argmax()
        )
        founders = [one for one in unused if first_reached(one) == sensor]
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
    return origins


def _assign(episodes: Sequence[Episode], origins: Sequence[OriginFit]) -> None:
    for episode in episodes:
        misfits = [origin.misfit(episode) for origin in origins]
        episode.origin = int(np.argmin(misfits)) if min(misfits, default=1) < 1 else None


def _fit(study: Study, sensor: int, episodes: Sequence[Episode], geometry: Geometry, rate_hz: float) -> OriginFit:
    """Each sensor follows the one that the wave passed before it, and the one before that in case the first fails."""
    delays = delays_from(sensor, episodes)
    if geometry.travel_s is not None:
        expected = np.abs(np.array(geometry.travel_s) - geometry.travel_s[sensor]) * rate_hz
        delays = np.where(np.isfinite(delays), delays, expected)
    delays = np.nan_to_num(delays) / study.front.timing.tick_samples
    plainness = np.median([episode.spreads for episode in episodes], axis=0)
    order = sorted(
        range(len(delays)), key=lambda channel: (channel != sensor, delays[channel] // 2, -plainness[channel])
    )
    fits = [
        RelationFit(
            study, episodes, driver=driver, follower=follower, delay=float(max(0, delays[follower] - delays[driver]))
        )
        for place, follower in enumerate(order)
        for driver in order[max(0, place - 2) : place]
    ]
    return OriginFit(sensor, fits)
