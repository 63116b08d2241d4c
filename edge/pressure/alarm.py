"""From the default recipe's scores to events.

The features describe change, so they fade once a leak has settled. The alarm does not: it stands until the same change
is seen in reverse.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from pipehark.edge.dsp.fixed import Floats, Int64s
from pipehark.edge.events import Event
from pipehark.edge.pressure.evidence import FLOOR, NEVER, Evidence
from pipehark.edge.pressure.front import FAST, SHARP, PhysicsFront
from pipehark.edge.pressure.onset import Onset, find_onset
from pipehark.edge.pressure.reversal import SETTLE_BEATS, Reversal
from pipehark.edge.pressure.ticker import Ticker
from pipehark.edge.watcher import Trace, TraceSink
from pipehark.errors import ModelError

if TYPE_CHECKING:
    from pipehark.edge.model import Model

_SAMPLES_AT_ONCE = 1 << 15
_UPDATE_BEATS = 2
_CALM_BEATS = 4
_CALM_SHARE = 0.8


@dataclass
class _Suspicion:
    """A score has passed the threshold at stop `began`. Other fields follow its highest window."""

    began: int
    score: float
    features: Floats


class PhysicsWatcher:
    def __init__(self, front: PhysicsFront, model: "Model", trace: TraceSink | None) -> None:
        if model.novelty is None:
            raise ModelError("the model has no cascade")
        self._front, self._model, self._novelty, self._trace = front, model, model.novelty, trace
        self._beat = front.timing.beat
        self._kinds, self._reach = front.timing.kinds(), front.timing.spans() + front.timing.memory
        self._healthy = np.ones(len(model.channels), bool)
        self._reversal = Reversal(front)
        self._next: int | None = None
        self.leaking = False
        self._begin(0)

    def restart(self, healthy: tuple[bool, ...]) -> bool:
        now = np.array(healthy)
        # A channel that comes back is still mixed with its blank for two ticks and the despiker's reach.
        self._evidence.since[now & ~self._healthy] = self._evidence.ledger.ticks.stop + 4
        self._evidence.since[~now] = NEVER
        if (self._healthy & ~now).any():
            self._evidence.forget()
            self._suspicion = self._update = None
        self._healthy = now
        return all(
            any(now[one.channels].all() for one in origin.relations) if origin.relations else now.all()
            for origin in self._front.origins
        )

    def feed(self, samples: Floats, start: int) -> list[Event]:
        if start != self._next:
            self._begin(start)
        self._next = start + len(samples)
        if not self._healthy.all():
            samples = np.where(self._healthy, samples, self._front.timing.level)
        events = []
        for first in range(0, len(samples), _SAMPLES_AT_ONCE):
            stops, features, by_scale = self._evidence.feed(
                self._ticker.feed(samples[first : first + _SAMPLES_AT_ONCE])
            )
            if len(stops):
                # Rounding hides the last bits, which matrix products let vary with the block's size.
                scores = self._novelty.score(features).round(6)
                if self._trace:
                    self._trace(Trace(self._time_s(stops), features, scores))
                events += self._decide(stops, features, by_scale, scores)
        return events

    def _begin(self, start: int) -> None:
        self._start = start
        self._ticker, self._evidence = Ticker(self._front.timing), Evidence(self._front)
        self._evidence.since[~self._healthy] = NEVER
        self._reversal.restart()
        self._suspicion: _Suspicion | None = None
        self._update: int | None = None
        self._settling: int | None = None
        self._judged = self._loud = -NEVER
        self._armed, self._stale = True, np.zeros(len(self._kinds), bool)

    def _decide(self, stops: Int64s, features: Floats, by_scale: Floats, scores: Floats) -> list[Event]:
        events: list[Event] = []
        over = scores > self._model.threshold
        if not (over.any() or self.leaking or self._suspicion or not self._armed or self._stale.any()):
            return events
        reversed_at = self._reversal.seen(self._evidence, stops)
        for index, stop in enumerate(stops.tolist()):
            self._stale &= (stop - self._judged < self._reach) | (by_scale[index] > _CALM_SHARE)
            if self._suspicion:
                if scores[index] > self._suspicion.score:
                    self._suspicion.score, self._suspicion.features = float(scores[index]), features[index].copy()
                # One beat lets the wave reach every sensor, and a failing sensor show itself.
                if stop >= self._suspicion.began + self._beat:
                    events += self._confirm(self._suspicion, stop)
            elif over[index] and self._armed:
                if self._fresh(features[index], by_scale[index]) >= min(1.0, features[index].max()):
                    self._suspicion = _Suspicion(stop, float(scores[index]), features[index].copy())
            elif not self._armed:
                if self._fresh(features[index], by_scale[index]) > _CALM_SHARE:
                    self._loud = stop
                self._armed = stop - self._loud >= _CALM_BEATS * self._beat
            if self._update is not None and stop >= self._update + (1 + _UPDATE_BEATS) * self._beat:
                events += self._refine(self._update, stop)
            if self._settling is not None and stop >= self._settling + SETTLE_BEATS * self._beat:
                self._reversal.remember(self._evidence, stop)
                self._settling, reversed_at = None, self._reversal.seen(self._evidence, stops)
            elif self.leaking and self._settling is None and not self._suspicion and reversed_at[index]:
                self.leaking = False
                self._disarm(stop)
                self._reversal.forget()
                events.append(Event(event="clear", time_s=float(self._time_s(stop))))
        return events

    def _fresh(self, features: Floats, by_scale: Floats) -> float:
        """The highest feature, leaving out the slow scales that may still be showing the last event judged."""
        fresh = features.copy()
        for kind in set(self._kinds[self._stale].tolist()):
            fresh[kind] = min(fresh[kind], by_scale[(self._kinds == kind) & ~self._stale].max(initial=0))
        return float(fresh.max())

    def _disarm(self, stop: int) -> None:
        self._armed, self._loud, self._judged, self._stale = False, stop, stop, self._kinds != FAST

    def _confirm(self, suspicion: _Suspicion, stop: int) -> list[Event]:
        self._suspicion = None
        self._disarm(stop)
        onset = self._onset(suspicion.began, stop)
        if (
            self._lacks_support(onset, suspicion.features)
            or self._is_operation(onset, suspicion.features.max())
            or self._is_over(onset, stop)
        ):
            return []
        self.leaking, self._settling = True, suspicion.began
        self._update = suspicion.began if self._front.positions_m else None
        mode, drivers = self._novelty.explain(suspicion.features)
        event = Event(
            event="leak",
            time_s=float(self._time_s(stop)),
            score=round(suspicion.score, 3),
            threshold=round(self._model.threshold, 3),
            mode=mode,
            drivers=drivers,
        )
        return [self._placed(event, onset)]

    def _refine(self, began: int, stop: int) -> list[Event]:
        self._update = None
        event = self._placed(Event(event="leak_update", time_s=float(self._time_s(stop))), self._onset(began, stop))
        return [] if event.position_m is None else [event]

    def _lacks_support(self, onset: Onset | None, features: Floats) -> bool:
        """A changed echo can seem to shift a front too. First arrivals hear no echo, so they must agree."""
        if onset and onset.place and onset.place.beyond is None:
            return False
        rest = np.where(np.arange(len(features)) == SHARP, FLOOR, features)
        return bool(self._novelty.score(rest[None])[0] <= self._model.threshold)

    def _is_operation(self, onset: Onset | None, strength: float) -> bool:
        """Arrival times alone excuse a wave from outside, where no relation can be relied on to."""
        front = self._front
        if onset is None or onset.place is None or front.transit_s is None:
            return False
        # A standing leak is not in the relations, so they err during every later operation.
        if self.leaking:
            return onset.place.beyond is not None
        sensor = onset.place.surely_beyond(front.transit_s)
        return sensor is not None and (
            sensor not in [one.sensor for one in front.origins] or strength <= front.excuse[sensor]
        )

    def _is_over(self, onset: Onset | None, stop: int) -> bool:
        """With no relation to say otherwise, a dip that has already passed was no leak."""
        if onset is None or self._front.origins[0].sensor is not None:
            return False
        return self._reversal.is_back(self._evidence, onset.stop, stop)

    def _onset(self, began: int, stop: int) -> Onset | None:
        return find_onset(self._ticker, self._evidence, self._front, self._model.rate_hz, began, stop)

    def _placed(self, event: Event, onset: Onset | None) -> Event:
        if onset is None or not onset.falling:
            return event
        place, front = onset.place, self._front
        learned = [origin.sensor for origin in front.origins]
        if place and place.beyond is not None and place.beyond in learned:
            return event  # the first wave may be an operation's, which hides the leak's own
        start = self._start + onset.sample + front.timing.spike_reach
        event = replace(event, onset_s=round(float(start) / self._model.rate_hz, 3))
        if place is None or front.first_position_m is None or front.wave_speed_m_s is None:
            return event
        return replace(
            event,
            position_m=round(front.first_position_m + place.travel_s * front.wave_speed_m_s, 1),
            position_uncertainty_m=round(2 * float(place.spread_s) * front.wave_speed_m_s, 1),
        )

    def _time_s(self, stops: Int64s | int) -> Floats:
        return (self._start + self._ticker.samples_fed(stops) - 1) / self._model.rate_hz
