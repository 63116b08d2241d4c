"""The default pressure recipe as a stream: samples, ticks, features, scores, events."""

from typing import TYPE_CHECKING

import numpy as np

from pipehark.edge.dsp.fixed import Floats
from pipehark.edge.events import Event
from pipehark.edge.pressure.alarm import Alarm
from pipehark.edge.pressure.evidence import NEVER
from pipehark.edge.pressure.front import PhysicsFront
from pipehark.edge.pressure.stretch import Stretch
from pipehark.edge.watcher import Trace, TraceSink

if TYPE_CHECKING:
    from pipehark.edge.model import Model

_SAMPLES_AT_ONCE = 1 << 15
_MIXED_TICKS = 4  # a channel that comes back is still mixed with its blank by the despiker and the low-pass


class PhysicsWatcher:
    """`alarms` starts with the model's own. More may be added, to decide on the same scores at other thresholds."""

    def __init__(self, front: PhysicsFront, model: "Model", trace: TraceSink | None) -> None:
        self._front, self._rate_hz, self._trace = front, model.rate_hz, trace
        self.alarms = [Alarm(front, model)]
        self._healthy = np.ones(len(model.channels), bool)
        self._stretch = Stretch(front, model.rate_hz, 0)
        self._next: int | None = None

    @property
    def leaking(self) -> bool:
        return self.alarms[0].leaking

    def restart(self, healthy: tuple[bool, ...]) -> bool:
        now, evidence = np.array(healthy), self._stretch.evidence
        for alarm in self.alarms:
            alarm.bridge.remember(self._stretch)
        evidence.since[now & ~self._healthy] = evidence.ledger.ticks.stop + _MIXED_TICKS
        evidence.since[~now] = NEVER
        if (self._healthy & ~now).any():
            evidence.forget()
            for alarm in self.alarms:
                alarm.drop_suspicion()
        self._healthy = now
        return all(
            any(now[one.channels].all() for one in origin.relations) if origin.relations else now.all()
            for origin in self._front.origins
        )

    def feed(self, samples: Floats, start: int) -> list[Event]:
        if start != self._next:
            self._stretch = Stretch(self._front, self._rate_hz, start)
            self._stretch.evidence.since[~self._healthy] = NEVER
            for alarm in self.alarms:
                alarm.restart()
        self._next = start + len(samples)
        if not self._healthy.all():
            samples = np.where(self._healthy, samples, self._front.timing.level)
        events, stretch = [], self._stretch
        for first in range(0, len(samples), _SAMPLES_AT_ONCE):
            windows = stretch.evidence.feed(stretch.ticker.feed(samples[first : first + _SAMPLES_AT_ONCE]))
            if len(windows.stops):
                # Rounding hides the last bits, which matrix products let vary with the block's size.
                scores = self.alarms[0].novelty.score(windows.features).round(6)
                if self._trace:
                    self._trace(Trace(stretch.time_s(windows.stops), windows.features, scores))
                events += [event for alarm in self.alarms for event in alarm.decide(stretch, windows, scores)]
        return events
