"""Running sums of each sensor and each relation's residual, from which any window's mean follows at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipehark.edge.dsp.fixed import Floats, Int64s
from pipehark.edge.dsp.relation import TAP_BITS, residual_steps, state_steps
from pipehark.edge.dsp.running import window_means
from pipehark.edge.pressure.front import Relation, Timing
from pipehark.edge.pressure.tape import Tape
from pipehark.edge.pressure.ticker import KEPT_BEATS

ROUGHNESS_TICKS = 128
_ROUGHEST = 6  # a step counts for at most this many usual ones, so that a leak's own front is not taken for noise
_ROUGHNESS_SLACK = 1.2
_ONE = 1 << TAP_BITS


class Contrasts(NamedTuple):
    """Recent means less earlier ones, shaped (channels or relations, scales, stops).

    `activity` is shaped (relations, ACTIVITIES, scales, stops). `noisiness`, shaped (relations, stops), is 1 or more.
    """

    sensors: Floats
    residuals: Floats
    activity: Floats
    noisiness: Floats


class Ledger:
    """A "stop" is a count of ticks: windows end just before it."""

    def __init__(self, timing: Timing, relations: Sequence[Relation] = ()) -> None:
        self._timing, self._relations = timing, relations
        channels, count = len(timing.level), len(relations)
        keep = max(int(timing.spans().max()) + 2 * timing.memory, KEPT_BEATS * timing.beat, ROUGHNESS_TICKS) + 1
        self.ticks = Tape(np.empty((0, channels), np.int64), keep)
        self._levels = Tape(np.zeros((1, channels), np.int64), keep)
        self._residuals = Tape(np.zeros((1, count), np.int64), keep)
        self._fluxes = Tape(np.zeros((1, count), np.int64), keep)
        self._sways = Tape(np.zeros((1, channels), np.int64), keep)
        self._roughness = Tape(np.zeros((1, count), np.int64), keep)
        self._residual = np.zeros(count, np.int64)

    def feed(self, ticks: Int64s) -> None:
        if not len(ticks):
            return
        first, memory = self.ticks.stop, self._timing.memory
        self.ticks.append(ticks)
        _accumulate(self._levels, ticks)
        if not self._relations:
            return
        known = self.ticks.between(max(0, first - memory), self.ticks.stop)
        padded = np.concatenate([np.repeat(known[:1], memory + len(ticks) - len(known), axis=0), known])
        steps, fluxes = np.stack([self._steps(relation, padded) for relation in self._relations], axis=2)
        residuals = self._residual + steps.cumsum(axis=0)
        self._residual = residuals[-1]
        _accumulate(self._residuals, residuals)
        _accumulate(self._fluxes, fluxes)
        roughest = [round(_ROUGHEST * _ONE * relation.roughness) for relation in self._relations]
        _accumulate(self._roughness, np.minimum(np.abs(steps), roughest))
        settled = self.levels(np.arange(first, self.ticks.stop) + 1, [(0, 4 * self._timing.beat)])[:, 0].T
        _accumulate(self._sways, np.abs(ticks - np.rint(settled).astype(np.int64)))

    def levels(self, stops: Int64s, windows: Sequence[tuple[int, int]] | np.ndarray) -> Floats:
        """Each sensor's mean in windows given as (ticks back, length), shaped (channels, windows, stops)."""
        return _means(self._levels, stops, windows)

    def residual_levels(self, stops: Int64s, windows: Sequence[tuple[int, int]] | np.ndarray) -> Floats:
        """The same for each relation's residual."""
        return _means(self._residuals, stops, windows) / _ONE

    def residuals(self, first: int, stop: int) -> Floats:
        """Shaped (ticks, relations)."""
        return np.diff(self._residuals.between(first, stop + 1), axis=0) / _ONE

    def sensor_contrasts(self, stops: Int64s) -> Floats:
        recent, earlier = self._timing.windows()
        return self.levels(stops, recent) - self.levels(stops, earlier)

    def contrasts(self, stops: Int64s) -> Contrasts:
        recent, earlier = self._timing.windows()
        beat, spans, sensors = self._timing.beat, self._timing.spans(), self.sensor_contrasts(stops)
        residuals = self.residual_levels(stops, recent) - self.residual_levels(stops, earlier)
        drivers = [relation.channels[0] for relation in self._relations]
        flux = (_means(self._fluxes, stops, recent) + _means(self._fluxes, stops, earlier)) / _ONE
        sway = _means(self._sways, stops, recent) + _means(self._sways, stops, earlier)
        sway, net = sway[drivers], np.abs(sensors[drivers])
        # Friction and valves are not linear, so errors also grow with a move's size and with an unusual pressure.
        lately = self.levels(stops, [(back * beat, beat) for back in range(0, 9, 2)])[drivers]
        before = [self.levels(stops, [(span + back * beat, beat) for span in spans])[drivers] for back in (2, 6)]
        highest = np.maximum(lately.max(axis=1, keepdims=True), np.maximum(*before))
        lowest = np.minimum(lately.min(axis=1, keepdims=True), np.minimum(*before))
        size, unusual = highest - lowest, np.maximum(highest**2, lowest**2)
        activity = np.stack([flux, sway, net, (sway + net) * size, (sway + net) * unusual], axis=1)
        return Contrasts(sensors, residuals, activity, self.noisiness(stops))

    def noisiness(self, stops: Int64s) -> Floats:
        """How much rougher than in training each residual has lately been. A lasting step cannot raise it."""
        usual = np.array([_ROUGHNESS_SLACK * _ONE * relation.roughness for relation in self._relations])
        return np.maximum(1, _means(self._roughness, stops, [(0, ROUGHNESS_TICKS)])[:, 0] / usual[:, None])

    def _steps(self, relation: Relation, padded: Int64s) -> Int64s:
        pair = np.ascontiguousarray(padded[:, [relation.channels[0], relation.follower]])
        steps = state_steps(pair, relation.centre, relation.axes, self._timing.beat)
        return residual_steps(steps, relation.taps, self._timing.memory)


def _accumulate(sums: Tape, values: Int64s) -> None:
    sums.append(sums.rows[-1] + values.cumsum(axis=0))


def _means(sums: Tape, stops: Int64s, windows: Sequence[tuple[int, int]] | np.ndarray) -> Floats:
    return window_means(np.ascontiguousarray(sums.rows), stops - sums.first, np.asarray(windows, np.int64))
