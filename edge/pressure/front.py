"""What the default pressure recipe stores. docs/pressure.md explains the method.

Pressures are in quanta, so that nothing depends on the unit. Time is in ticks, the step of the denoised signal, and in
beats: a beat is the time that a wave takes to cross all the sensors, or a short default where that is unknown or less.
"""

from typing import TYPE_CHECKING

import msgspec
import numpy as np

from pipehark.edge.watcher import TraceSink, Watcher

if TYPE_CHECKING:
    from pipehark.edge.model import Model

FEATURE_NAMES = (
    "fast_shortfall",
    "medium_shortfall",
    "slow_shortfall",
    "faint_front",
    "sharp_front",
    "unfamiliar_size",
)
FAST, MEDIUM, SLOW, FAINT, SHARP, SIZE = range(len(FEATURE_NAMES))
ACTIVITIES = 5  # flux, sway, net change, and the last two times the move's size, and times an unusual level
RESOLVED_TICKS = 3  # a shorter delay cannot show which sensor moved first


class Timing(msgspec.Struct, frozen=True, kw_only=True):
    """How samples become ticks, and the time scales, in ticks, at which those are compared."""

    level: np.ndarray
    quantum: np.ndarray
    spike: np.ndarray
    tick_samples: int
    beat: int
    scales: tuple[int, ...]

    @property
    def hop(self) -> int:
        return max(1, self.beat // 8)

    @property
    def memory(self) -> int:
        """How far back a relation reads, its smoothed state included."""
        return 5 * self.beat

    @property
    def spike_reach(self) -> int:
        return 2 if self.tick_samples >= 4 else 1

    def windows(self) -> tuple[np.ndarray, np.ndarray]:
        """Each scale's recent window and the earlier one that it is compared with, as (ticks back, length)."""
        scales = np.array(self.scales)
        recent = np.column_stack([0 * scales, scales])
        return recent, np.column_stack([scales + scales // 2, np.maximum(2 * scales, 2 * self.beat)])

    def spans(self) -> np.ndarray:
        """The ticks that each scale needs."""
        return self.windows()[1].sum(axis=1)

    def kinds(self) -> np.ndarray:
        """FAST, MEDIUM or SLOW, for each scale."""
        return np.searchsorted([self.beat // 2, 4 * self.beat], self.scales)


class Relation(msgspec.Struct, frozen=True, kw_only=True):
    """One sensor predicted from another that an operation reaches first. With no driver it is predicted to stay put.

    `taps` is Q18, shaped (1 + states, driver or follower, lag); `centre` and `axes` define the states. `bar` is the
    shortfall that noise does not reach, by scale, and `shares`, shaped (scales, ACTIVITIES), is how that grows
    with the driver's activity. Levels outside `low` and `high` raise it too, in step with `gain`.
    """

    follower: int
    driver: int | None
    delay: float
    taps: np.ndarray
    centre: np.ndarray
    axes: np.ndarray
    low: np.ndarray
    high: np.ndarray
    gain: float
    roughness: float
    bar: np.ndarray
    shares: np.ndarray
    quiet_flux: np.ndarray
    covariance: np.ndarray
    front_bar: float
    front_shares: np.ndarray

    @property
    def resolved(self) -> bool:
        return self.delay >= RESOLVED_TICKS

    def error(self, activity: np.ndarray) -> np.ndarray:
        """What an operation may add to the residual, by scale and stop, from (ACTIVITIES, scales, stops)."""
        flux = self.shares[:, :1] * np.maximum(activity[0] - self.quiet_flux[:, None], 0)
        return flux + (self.shares.T[1:, :, None] * activity[1:]).sum(axis=0)

    @property
    def channels(self) -> list[int]:
        return [self.follower] if self.driver is None else [self.driver, self.follower]


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    """A kind of operation, known by the sensor that it reaches first, and the sizes that it can have there.

    Where training showed no operation there is one origin, with no sensor.
    """

    sensor: int | None
    relations: tuple[Relation, ...]
    smallest: float = 0.0
    largest: float | None = None


class PhysicsFront(msgspec.Struct, frozen=True, kw_only=True, tag="pressure-physics"):
    """`spread`, shaped (channels, scales), is each sensor's change in quiet times.

    A disturbance whose first wave plainly came from beyond a sensor is normal up to that sensor's `excuse`.
    `travel_s` is each sensor's place as a wave's travel time from the first, which stands at `first_position_m`.
    """

    timing: Timing
    spread: np.ndarray
    origins: tuple[Origin, ...]
    excuse: tuple[float, ...] = ()
    travel_s: tuple[float, ...] | None = None
    first_position_m: float | None = None
    wave_speed_m_s: float | None = None

    @property
    def transit_s(self) -> float | None:
        return None if self.travel_s is None else max(self.travel_s)

    @property
    def positions_m(self) -> tuple[float, ...] | None:
        if self.travel_s is None or self.first_position_m is None or self.wave_speed_m_s is None:
            return None
        return tuple(self.first_position_m + travel_s * self.wave_speed_m_s for travel_s in self.travel_s)

    @property
    def relations(self) -> list[Relation]:
        return [relation for origin in self.origins for relation in origin.relations]

    @property
    def probe_samples(self) -> int:
        return 32 * self.timing.beat * self.timing.tick_samples

    def watcher(self, model: "Model", trace: TraceSink | None) -> Watcher:
        from pipehark.edge.pressure.watcher import PhysicsWatcher

        return PhysicsWatcher(self, model, trace)
