"""The default recipe's features: what is left of a change once every kind of operation has tried to explain it.

Each is scaled so that noise and operations stay below 1.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipehark.edge.dsp.fixed import Floats, Int64s
from pipehark.edge.dsp.running import recent_peaks
from pipehark.edge.pressure.early_front import WINDOW_BEATS, EarlyFront
from pipehark.edge.pressure.front import FAINT, FAST, FEATURE_NAMES, MEDIUM, SHARP, SIZE, SLOW, PhysicsFront, Relation
from pipehark.edge.pressure.ledger import Ledger
from pipehark.edge.pressure.steps import SHAPE_BEATS, StepShape, step_shape

FLOOR = 0.5  # less than this is plain noise, and says nothing
NEVER = np.iinfo(np.int64).max // 2
_MOVED_SPREADS = 3.5
STEP_SPREADS = 6.0
_SIZE_CAUTION = 1.5  # size alone is weaker evidence than a broken relation
_SHORTFALLS = (FAST, MEDIUM, SLOW)


class Windows(NamedTuple):
    """`features` is shaped (stops, features), and `by_scale`, the unexplained shortfall, (stops, scales)."""

    stops: Int64s
    features: Floats
    by_scale: Floats


class Evidence:
    """Feed it ticks. `since` is the tick from which each channel has been healthy, or NEVER."""

    def __init__(self, front: PhysicsFront) -> None:
        self._front, self._timing, self._relations = front, front.timing, front.relations
        self.ledger = Ledger(front.timing, self._relations)
        self.since = np.zeros(len(front.timing.level), np.int64)
        self._origin_of = np.repeat(np.arange(len(front.origins)), [len(one.relations) for one in front.origins])
        self._fronts: dict[int, EarlyFront] = {}
        self._kept: dict[str, Floats] = {}
        self._explained_at = np.full((SLOW, 1), -NEVER)

    def feed(self, ticks: Int64s) -> Windows:
        """The windows, a hop apart, in which a leak could now be seen."""
        stops = self.take(ticks)
        if not len(stops):
            return Windows(stops, np.empty((0, len(FEATURE_NAMES))), np.empty((0, len(self._timing.scales))))
        origins = self._front.origins
        shape = step_shape(self.ledger, self._front, stops)
        usable = self.usable(stops)
        # By origin and feature: the evidence of a leak, and of anything at all that does not fit.
        leak, misfit = np.zeros((2, len(origins), len(FEATURE_NAMES), len(stops)))
        by_scale = np.zeros((len(self._timing.scales), len(stops)))
        if self._relations:
            excess, moved = self._excesses(stops, usable)
            shortfall, either = self._shortfalls(excess, moved)
            by_scale = self._by_scale(excess)
            np.maximum.at(leak[:, :FAINT], self._origin_of, shortfall)
            np.maximum.at(misfit[:, :FAINT], self._origin_of, either)
        for row, index, found, expected in self.front_matches(stops, shape.began < 0, usable):
            relation, own = self._relations[row], leak[self._origin_of[row], FAINT : SHARP + 1, index]
            tests = found / (relation.front_bar + (relation.front_shares * expected).sum(axis=1))
            np.maximum(own, [tests[:-1].max(), tests[-1]], out=own)
        leak[:, SIZE] = self._unfamiliar_sizes(stops, shape)
        leak[:, FAINT:] = self._hold("events", leak[:, FAINT:], 2)
        features = leak[0] if len(origins) == 1 else self._unexplained(stops, leak, misfit)
        ready = np.all([self._ready(index, stops, usable) for index in range(len(origins))], axis=0)
        return Windows(stops[ready], np.maximum(features.T[ready], FLOOR, order="C"), by_scale.T[ready])

    def take(self, ticks: Int64s) -> Int64s:
        """Only enter the ticks in the ledger. Returns the stops that they complete."""
        hop, first = self._timing.hop, self.ledger.ticks.stop
        self.ledger.feed(ticks)
        return np.arange((first // hop + 1) * hop, self.ledger.ticks.stop + 1, hop)

    def forget(self) -> None:
        """Drop the evidence that is being held: a sensor that has just failed may have given it."""
        self._kept.clear()

    def usable(self, stops: Int64s) -> Int64s:
        """How many ticks of each relation's residual are sound, shaped (relations, stops)."""
        begins = [self.since[one.channels].max() + self._warm_up(one) for one in self._relations]
        return stops - np.array(begins, np.int64)[:, None]

    def front_matches(
        self, stops: Int64s, where: np.ndarray, usable: Int64s
    ) -> Iterator[tuple[int, int, Floats, Floats]]:
        """For the drivers and stops marked in `where`: the relation, the stop's index, and `EarlyFront.match`."""
        length = WINDOW_BEATS * self._timing.beat
        for row, relation in enumerate(self._relations):
            if relation.driver is None or not relation.resolved:
                continue
            for index in np.flatnonzero(where[relation.driver] & (usable[row] >= length)).tolist():
                if row not in self._fronts:
                    self._fronts[row] = EarlyFront(relation, self._timing.beat)
                window = int(stops[index]) - length, int(stops[index])
                driver, follower = self.ledger.ticks.between(*window).T[relation.channels]
                noise = float(self._front.spread[relation.driver, 0])
                if match := self._fronts[row].match(driver, follower, self.ledger.residuals(*window)[:, row], noise):
                    noisiness = self.ledger.noisiness(stops[index : index + 1])[row, 0]
                    yield row, index, match[0] / noisiness, match[1] / noisiness

    def _warm_up(self, relation: Relation) -> int:
        return 1 if relation.driver is None else self._timing.memory

    def _ready(self, origin: int, stops: Int64s, usable: Int64s) -> np.ndarray:
        if not self._front.origins[origin].relations:
            return stops - self.since[0] >= SHAPE_BEATS * self._timing.beat
        return (usable[self._origin_of == origin] >= self._timing.spans()[0]).any(axis=0)

    def _excesses(self, stops: Int64s, usable: Int64s) -> tuple[Floats, Floats]:
        """Each residual over its bar, and how plainly each sensor moved, both shaped (rows, scales, stops)."""
        contrasts = self.ledger.contrasts(stops)
        levels = self.ledger.levels(stops, [(0, self._timing.beat)])[:, 0]
        strangeness = self._hold("strange", np.array([self._strangeness(one, levels) for one in self._relations]), 8)
        excess = np.empty_like(contrasts.residuals)
        for row, relation in enumerate(self._relations):
            activity = contrasts.activity[row]
            bar = relation.bar[:, None] * contrasts.noisiness[row] + relation.error(activity)
            excess[row] = contrasts.residuals[row] / (bar + strangeness[row] * (activity[1] + activity[2]))
        excess[usable[:, None] < self._timing.spans()[:, None]] = 0
        return excess, np.abs(contrasts.sensors) / (_MOVED_SPREADS * self._front.spread[..., None])

    def _shortfalls(self, excess: Floats, moved: Floats) -> tuple[Floats, Floats]:
        """Shaped (relations, 3, stops): how far each follower is below its prediction, and how far either way."""
        below, above = self._hold("below", self._by_kind(-excess), 2), self._by_kind(excess)
        # A leak shows first as a shortfall. One that follows a surplus at its own scales is an echo.
        surplus = self._hold("surplus", above, 16)
        shortfall = self._hold("shortfall", self._by_kind(-excess) - 3 * np.maximum(surplus - 1, 0), 2)
        # A leak's wave reaches the driver too; a follower that sinks alone is drifting.
        moved = self._hold("moved", moved.max(axis=1), 2)[[one.channels[0] for one in self._relations], None]
        shortfall = np.where(moved >= 1, shortfall, np.minimum(shortfall, moved))
        return np.maximum(shortfall, 0), np.maximum(below, self._hold("above", above, 2))

    def _by_scale(self, excess: Floats) -> Floats:
        """The worst shortfall, as far as every origin fails at that scale."""
        misfits = [np.abs(excess[self._origin_of == origin]).max(axis=0) for origin in range(len(self._front.origins))]
        return np.minimum(-excess.min(axis=0), np.min(misfits, axis=0))

    def _strangeness(self, relation: Relation, levels: Floats) -> Floats:
        """The share of the driver's activity by which the relation may err, at pressures that training lacked."""
        if relation.driver is None:
            return np.zeros(levels.shape[1])
        pair, timing = levels[relation.channels], self._timing
        outside = np.maximum(relation.low[:, None] - pair, pair - relation.high[:, None]).clip(0)
        whole = (np.abs(timing.level) / timing.quantum)[relation.channels] + relation.high - relation.low
        return relation.gain * np.minimum(0.5, (outside / whole[:, None]).max(axis=0))

    def _unfamiliar_sizes(self, stops: Int64s, shape: StepShape) -> Floats:
        sizes = np.zeros((len(self._front.origins), len(stops)))
        for size, origin in zip(sizes, self._front.origins, strict=True):
            if (sensor := origin.sensor) is not None:
                odd = shape.settled[sensor] & (shape.size[sensor] < origin.smallest)
                if origin.largest is not None:
                    odd |= -shape.change[sensor] > origin.largest
                odd &= stops - self.since[sensor] >= SHAPE_BEATS * self._timing.beat
                size[odd] = np.maximum(-shape.spreads[sensor, odd], 0) / (_SIZE_CAUTION * STEP_SPREADS)
        return sizes

    def _unexplained(self, stops: Int64s, leak: Floats, misfit: Floats) -> Floats:
        """One origin's evidence counts only as far as every other origin fails too."""
        fails = np.maximum.accumulate(misfit[:, :FAINT], axis=1)
        # Slow windows that hold one operation from each side fit no origin. So each explained one mutes them.
        explained = (fails[:, :SLOW].max(axis=0) >= 1) & (fails[:, :SLOW].min(axis=0) < 1)
        lasting = self._hold("explained", 1.0 - explained, 2, before=1.0) == 0
        self._explained_at = np.maximum.accumulate(
            np.c_[self._explained_at[:, -1], np.where(lasting, stops, -NEVER)], 1
        )
        kinds, spans = self._timing.kinds(), self._timing.spans()
        for kind in (MEDIUM, SLOW):
            muted = stops - self._explained_at[:kind, 1:].max(axis=0) < spans[kinds <= kind].max() + self._timing.memory
            leak[:, kind, muted] = 0
        fails = fails[:, [*_SHORTFALLS, MEDIUM, MEDIUM, MEDIUM]]
        others = np.array([np.delete(fails, origin, axis=0).min(axis=0) for origin in range(len(leak))])
        # Where another origin's misfit is the limit, it is one piece of evidence and must fill only one feature.
        limited = np.where(others < leak, others, 0)
        strongest = np.arange(leak.shape[1])[:, None] == limited.argmax(axis=1, keepdims=True)
        return np.where(others < leak, limited * strongest, leak).max(axis=0)

    def _by_kind(self, values: Floats) -> Floats:
        """From (rows, scales, stops) to the highest of each kind of scale."""
        kinds = self._timing.kinds()
        return np.stack([values[:, kinds == kind].max(axis=1, initial=0) for kind in _SHORTFALLS], axis=1)

    def _hold(self, name: str, values: Floats, beats: int, before: float = 0.0) -> Floats:
        """The highest value of the last beats, along the last axis. Sensors hear of one event up to a beat apart."""
        length = beats * self._timing.beat // self._timing.hop
        rows = values.reshape(-1, values.shape[-1])
        joined = np.concatenate([self._kept.get(name, np.full((len(rows), length - 1), before)), rows], axis=1)
        self._kept[name] = joined[:, rows.shape[1] :].copy()
        return recent_peaks(np.ascontiguousarray(joined), length).reshape(values.shape)
