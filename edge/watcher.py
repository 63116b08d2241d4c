"""What the detector asks of a recipe."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from pipehark.edge.events import Event
from pipehark.hardware.stream import Floats


@dataclass(frozen=True)
class Trace:
    """Windows as they were scored: each one's last sample time, features (windows, features) and score."""

    time_s: Floats
    features: Floats
    score: Floats


TraceSink = Callable[[Trace], None]


class Watcher(Protocol):
    """Turns healthy samples into `leak`, `leak_update` and `clear`, however they are cut into blocks."""

    @property
    def leaking(self) -> bool:
        """Whether an alarm stands."""

    def feed(self, samples: Floats, start: int) -> list[Event]:
        """Take the samples that follow the last ones, in the model's channels, units and rate.

        The channels that `restart` named healthy are finite; the others must be ignored.
        """

    def restart(self, healthy: tuple[bool, ...]) -> bool:
        """Drop any half-filled window, keep a standing alarm, and say whether these channels can show a leak."""
