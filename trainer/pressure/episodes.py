"""Splitting leak-free recordings into quiet times and episodes, in which something moved the pressure."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from pipehark.edge.dsp.fixed import Floats, Int64s
from pipehark.edge.pressure.arrival import LEAD_IN_BEATS, Arrival, arrivals, stir
from pipehark.edge.pressure.front import PhysicsFront, Timing
from pipehark.edge.pressure.ledger import Ledger
from pipehark.edge.pressure.ticker import Ticker
from pipehark.hardware.recording import true_runs
from pipehark.trainer.pressure.timing import keep_measurable
from pipehark.trainer.spread import robust_spread

EPISODE_SPREADS = 6.5
PLAIN_SPREADS = 12
_FEWEST_QUIET = 50
_LEAST_DRIFT = 0.3
_LONGEST_BEATS = 64
_STOPS_AT_ONCE = 1 << 14
_MEASURED_STOPS = 100_000
_TIMED_EPISODES = 5000


@dataclass(eq=False)
class Episode:
    """Ticks `first` to `stop` of one stretch, with some quiet at both ends.

    `origin` is the one that explains it best. An `excused` one fits none, but plainly began beyond that sensor.
    """

    stretch: int
    first: int
    stop: int
    spreads: Floats
    arrivals: Sequence[Arrival | None]
    origin: int | None = None
    excused: int | None = None

    @property
    def plain(self) -> bool:
        """Clearly more than the line's own wander."""
        return bool(self.spreads.max() >= PLAIN_SPREADS)


@dataclass
class Study:
    """Each stretch as ticks, its episodes, and a front that so far holds the timing and the quiet spread."""

    front: PhysicsFront
    ticks: list[Int64s]
    episodes: list[Episode]

    @property
    def wander(self) -> Floats:
        """Each sensor's quiet spread over the length of an episode."""
        return self.front.spread[:, np.array(self.front.timing.scales) <= 16 * self.front.timing.beat].max(axis=1)

    def within(self, stretch: int, episodes: Sequence[Episode]) -> np.ndarray:
        """Which ticks of a stretch lie in these episodes."""
        inside = np.zeros(len(self.ticks[stretch]), bool)
        for episode in episodes:
            if episode.stretch == stretch:
                inside[episode.first : episode.stop] = True
        return inside

    def quiet(self, stretch: int) -> np.ndarray:
        return ~self.within(stretch, [episode for episode in self.episodes if episode.plain])


def touches(inside: np.ndarray, stops: Int64s, spans: np.ndarray) -> np.ndarray:
    """Shaped (spans, stops): whether any of so many ticks before a stop is marked."""
    count = np.r_[0, inside.cumsum()]
    return count[stops] > count[np.maximum(0, stops - spans[:, None])]


def study_stretches(stretches: Sequence[Floats], timing: Timing) -> Study:
    tickers = [Ticker(timing) for _ in stretches]
    ticks = [ticker.feed(samples) for ticker, samples in zip(tickers, stretches, strict=True)]
    ledgers = [Ledger(timing) for _ in stretches]
    for ledger, part in zip(ledgers, ticks, strict=True):
        ledger.feed(part)
    study = Study(PhysicsFront(timing=timing, spread=np.empty(0), origins=()), ticks, [])
    # Twice, since operations widen even a robust spread until they are known and left out.
    for _ in range(2):
        study.front = replace(study.front, spread=_quiet_spread(study, ledgers))
        study.episodes = [one for index, ledger in enumerate(ledgers) for one in _episodes(index, ledger, study.front)]
    plain = [episode for episode in study.episodes if episode.plain]
    for episode in plain[:: 1 + len(plain) // _TIMED_EPISODES]:
        if episode.first > 0:
            first = episode.first + timing.beat
            stirred = stir(ledgers[episode.stretch], study.front, np.arange(first, episode.stop))
            episode.arrivals = arrivals(tickers[episode.stretch].samples, study.front, stirred, first)
    lengths = [stop - first for index in range(len(ticks)) for first, stop in true_runs(study.quiet(index))]
    kept = keep_measurable(timing, np.array(lengths, np.int64))
    study.front = replace(study.front, timing=kept, spread=study.front.spread[:, : len(kept.scales)])
    return study


def measured_stops(study: Study, first: int, stop: int) -> Int64s:
    """Enough stops to measure a spread with, however long the recordings."""
    stride = max(study.front.timing.hop, sum(map(len, study.ticks)) // _MEASURED_STOPS)
    return np.arange(first, stop + 1, stride)


def _quiet_spread(study: Study, ledgers: Sequence[Ledger]) -> Floats:
    spans = study.front.timing.spans()
    contrasts, whole, quiet = [], [], []
    for index, ledger in enumerate(ledgers):
        stops = measured_stops(study, spans[0], ledger.ticks.stop)
        contrasts.append(ledger.sensor_contrasts(stops))
        whole.append(stops >= spans[:, None])
        quiet.append(whole[-1] & ~touches(~study.quiet(index), stops, spans))
    values, wholes, quiets = (np.concatenate(parts, axis=-1) for parts in (contrasts, whole, quiet))
    spread = np.ones(values.shape[:2])
    for scale in range(len(spans)):
        chosen = quiets[scale] if quiets[scale].sum() > _FEWEST_QUIET else wholes[scale]
        if chosen.any():
            spread[:, scale] = robust_spread(values[:, scale, chosen].T)
    return at_least_real(spread, study.front.timing)


def at_least_real(spread: Floats, timing: Timing) -> Floats:
    """Raise spreads, by scale along the last axis, to what a real sensor has even if a short recording hides it.

    That is the noise which the quantum assumes, and slow drift.
    """
    spread = np.maximum(spread, 8 / np.sqrt(timing.scales))
    return np.maximum(spread, _LEAST_DRIFT * spread[..., :1])


def _episodes(stretch: int, ledger: Ledger, front: PhysicsFront) -> list[Episode]:
    timing, count = front.timing, ledger.ticks.stop
    brief = np.array(timing.scales) <= 2 * timing.beat
    spreads = np.zeros((len(timing.level), count + 1))
    for first in range(int(timing.spans()[0]), count + 1, _STOPS_AT_ONCE):
        stops = np.arange(first, min(count + 1, first + _STOPS_AT_ONCE))
        each = np.abs(ledger.sensor_contrasts(stops)[:, brief]) / front.spread[:, brief, None]
        spreads[:, stops] = (each * (stops >= timing.spans()[brief, None])).max(axis=1)
    inside = np.zeros(count, bool)
    for first, stop in true_runs(spreads.max(axis=0) > EPISODE_SPREADS):
        inside[max(0, first - LEAD_IN_BEATS * timing.beat) : stop] = True
    episodes = []
    for first, stop in true_runs(inside):
        cuts = np.linspace(first, stop, 2 + (stop - first) // (_LONGEST_BEATS * timing.beat)).astype(int).tolist()
        for begin, end in pairwise(cuts):
            episodes.append(Episode(stretch, begin, end, spreads[:, begin : end + 1].max(axis=1), ()))
    return episodes
