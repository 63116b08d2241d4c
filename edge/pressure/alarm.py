"""From the default recipe's scores to events.

The features describe change, so they fade once a leak has settled. The alarm does not: it stands until the same change
is seen in reverse.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from pipehark.edge.dsp.fixed import Floats
from pipehark.edge.events import Event
from pipehark.edge.pressure.bridge import Bridge
from pipehark.edge.pressure.evidence import FLOOR, Windows
from pipehark.edge.pressure.front import SHARP, PhysicsFront
from pipehark.edge.pressure.reversal import SETTLE_BEATS, Reversal
from pipehark.edge.pressure.stretch import Onset, Stretch
from pipehark.edge.pressure.trigger import Trigger
from pipehark.errors import ModelError

if TYPE_CHECKING:
    from pipehark.edge.model import Model

_UPDATE_BEATS = 3
_WAIT_S = 1.6
_LEAST_WAIT_TICKS = 4


@dataclass
class _Suspicion:
    """A score passed the threshold at stop `began`. The other fields follow its highest window."""

    began: int
    score: float
    features: Floats


class Alarm:
    def __init__(self, front: PhysicsFront, model: "Model") -> None:
        if model.novelty is None:
            raise ModelError("the model has no cascade")
        self._front, self.novelty, self._threshold = front, model.novelty, model.threshold
        self._beat = front.timing.beat
        self._learned = [origin.sensor for origin in front.origins]
        # Time for a failing sensor to show itself, and for the wave to reach every sensor. A relation's evidence
        # has mostly waited for that already.
        brief = max(self._beat // 3, _LEAST_WAIT_TICKS, round(_WAIT_S * model.rate_hz / front.timing.tick_samples))
        self._wait = self._beat if None in self._learned else min(self._beat, brief)
        self._reversal, self.bridge = Reversal(front), Bridge(front)
        self.leaking = False
        self.restart()

    def restart(self) -> None:
        """A new stretch begins. A standing alarm stays."""
        self._trigger = Trigger(self._front.timing)
        self._settling: int | None = None
        self._reversal.restart()
        self.drop_suspicion()

    def drop_suspicion(self) -> None:
        self._suspicion: _Suspicion | None = None
        self._update: int | None = None

    def decide(self, stretch: Stretch, windows: Windows, scores: Floats) -> list[Event]:
        events: list[Event] = []
        stops, over = windows.stops, scores > self._threshold
        crossed = self.bridge.cross(stretch, stops)
        if self._trigger.idle and not (over.any() or crossed or self.leaking or self._suspicion):
            return events
        reversed_at = self._reversal.seen(stretch.evidence, stops)
        for index, stop in enumerate(stops.tolist()):
            features = windows.features[index]
            fires = self._trigger.fires(stop, features, windows.by_scale[index], over[index])
            if self._suspicion:
                if scores[index] > self._suspicion.score:
                    self._suspicion.score, self._suspicion.features = float(scores[index]), features.copy()
                if stop >= self._suspicion.began + self._wait:
                    events += self._confirm(stretch, self._suspicion, stop)
            elif fires:
                self._suspicion = _Suspicion(stop, float(scores[index]), features.copy())
            elif crossed and crossed[0] == index and not self.leaking and self._trigger.idle:
                score = float(self.novelty.score(crossed[1][None])[0])
                events += (
                    [self._raise(stretch, _Suspicion(stop, score, crossed[1]), stop)] if score > self._threshold else []
                )
            if self._update is not None and stop >= self._update + _UPDATE_BEATS * self._beat:
                update = Event(event="leak_update", time_s=float(stretch.time_s(stop)))
                update, self._update = self._placed(update, stretch.onset(self._update, stop)), None
                events += [update] * (update.position_m is not None)
            if self._settling is not None and stop >= self._settling + SETTLE_BEATS * self._beat:
                self._reversal.remember(stretch.evidence, stop)
                self._settling, reversed_at = None, self._reversal.seen(stretch.evidence, stops)
            elif self.leaking and self._settling is None and not self._suspicion and reversed_at[index]:
                self.leaking = False
                self._trigger.disarm(stop)
                self._reversal.forget()
                events.append(Event(event="clear", time_s=float(stretch.time_s(stop))))
        return events

    def _confirm(self, stretch: Stretch, suspicion: _Suspicion, stop: int) -> list[Event]:
        self._suspicion = None
        self._trigger.disarm(stop)
        onset = stretch.onset(suspicion.began, stop)
        inside = bool(onset and onset.place and onset.place.beyond is None)
        # A standing leak may grow, and makes the relations err in every operation. Only a new wave is a new leak.
        if self.leaking and stretch.can_place and not inside:
            return []
        if not (inside or self._stands_without_timing(suspicion.features)):
            return []
        if self._is_operation(onset, suspicion.features.max()):
            return []
        # With no relation to say otherwise, a dip that has already passed was no leak.
        if onset and None in self._learned and self._reversal.is_back(stretch.evidence, onset.stop, stop):
            return []
        self._settling = suspicion.began
        self._update = suspicion.began if self._front.positions_m else None
        return [self._placed(self._raise(stretch, suspicion, stop), onset)]

    def _raise(self, stretch: Stretch, suspicion: _Suspicion, stop: int) -> Event:
        self.leaking = True
        mode, drivers = self.novelty.explain(suspicion.features)
        return Event(
            event="leak",
            time_s=float(stretch.time_s(stop)),
            score=round(suspicion.score, 3),
            threshold=round(self._threshold, 3),
            mode=mode,
            drivers=drivers[:1] + tuple(driver for driver in drivers[1:] if driver.deviation >= 1),
        )

    def _stands_without_timing(self, features: Floats) -> bool:
        """A changed echo can seem to shift a sharp front too, so that needs the first arrivals to agree."""
        rest = np.where(np.arange(len(features)) == SHARP, FLOOR, features)
        return bool(self.novelty.score(rest[None])[0] > self._threshold)

    def _is_operation(self, onset: Onset | None, strength: float) -> bool:
        """Arrival times alone excuse a wave from outside, where no relation can be relied on to."""
        transit_s = self._front.transit_s
        if onset is None or onset.place is None or transit_s is None:
            return False
        sensor = onset.place.surely_beyond(transit_s)
        return sensor is not None and (sensor not in self._learned or strength <= self._front.excuse[sensor])

    def _placed(self, event: Event, onset: Onset | None) -> Event:
        if onset is None or not onset.falling:
            return event
        place, front = onset.place, self._front
        if place and place.beyond is not None and place.beyond in self._learned:
            return event  # the first wave may be an operation's, which hides the leak's own
        event = replace(event, onset_s=round(onset.time_s, 3))
        if place is None or front.first_position_m is None or front.wave_speed_m_s is None:
            return event
        return replace(
            event,
            position_m=round(front.first_position_m + place.travel_s * front.wave_speed_m_s, 1),
            position_uncertainty_m=round(2 * float(place.spread_s) * front.wave_speed_m_s, 1),
        )
