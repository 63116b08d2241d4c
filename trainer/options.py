"""What the user may ask of training."""

from collections.abc import Callable
from dataclasses import dataclass

from pipehark.edge.model import Recipe, Sensor

Progress = Callable[[str], None]


def silent(_message: str) -> None:
    """Progress that shows nothing."""


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """None means: learn it from the recordings."""

    sensor: Sensor | None = None
    recipe: Recipe = "default"
    channels: tuple[str, ...] | None = None
    rate_hz: float | None = None
    positions_m: tuple[float, ...] | None = None
    wave_speed_m_s: float | None = None
    false_alarms_per_day: float = 1 / 30
