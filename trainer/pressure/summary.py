"""What the default recipe learned and what it cannot do, in sentences."""

from collections.abc import Sequence
from pathlib import Path

from pipehark.edge.model import Model
from pipehark.edge.pressure.front import PhysicsFront
from pipehark.trainer.options import TrainOptions
from pipehark.trainer.pressure.episodes import Study
from pipehark.trainer.pressure.geometry import Geometry

_LISTED = 5
_SPEED_TOLERANCE = 0.05


def modes(model: Model, front: PhysicsFront, study: Study) -> list[str]:
    said = []
    for index, origin in enumerate(front.origins):
        if origin.sensor is None:
            said.append("Operations: none was recorded, only steady running.")
            continue
        count = sum(episode.origin == index for episode in study.episodes)
        said.append(f"Operations: {count} that reach {model.channels[origin.sensor]} first.")
        if origin.smallest:
            size = _pressure(model, origin.smallest * front.timing.quantum[origin.sensor], origin.sensor)
            said[-1] += f" None is near as slight as {size}, so a lasting fall below that is not taken for one."
    if model.novelty is not None:
        shares = ", ".join(f"{share:.1%}" for share in model.novelty.mode_share)
        said.append(f"Modes in the cascade: {len(model.novelty.spheres)}, holding {shares} of the windows.")
    return said


def odd_events(events: Sequence[tuple[str, float]]) -> list[str]:
    if not events:
        return []
    listed = ", ".join(f"{Path(name).name} at {time_s:.0f} s" for name, time_s in events[:_LISTED])
    more = f" and {len(events) - _LISTED} more" * (len(events) > _LISTED)
    return [
        f"These look like leaks, and were learned as normal at a cost in sensitivity: {listed}{more}. "
        "If you are not sure of them, train without them."
    ]


def geometry(front: PhysicsFront, found: Geometry, options: TrainOptions) -> list[str]:
    if len(front.spread) < 2:
        return []
    if options.positions_m is None:
        timed = f"Waves take {found.measured_s:.2f} s to cross the sensors. " if found.measured_s else ""
        return [f"{timed}Alarms will have no position: give --positions."]
    if found.wave_speed_m_s is None:
        return ["Alarms will have no position: no operation showed the wave speed, so give --wave-speed."]
    if options.wave_speed_m_s is None:
        return [f"Wave speed: {found.wave_speed_m_s:.0f} m/s, timed from the operations."]
    if found.measured_s and front.transit_s and abs(front.transit_s / found.measured_s - 1) > _SPEED_TOLERANCE:
        measured = found.wave_speed_m_s * front.transit_s / found.measured_s
        return [
            f"The operations show a wave speed of {measured:.0f} m/s, not the {found.wave_speed_m_s:g} given, which "
            "positions will use. Check --positions, or leave out --wave-speed."
        ]
    return []


def sensitivity(model: Model, fall: float | None) -> str:
    if fall is None:
        return "The smallest visible change is unknown: quiet spells are too short, or such falls look like operations."
    return f"Smallest visible change: a lasting fall of {_pressure(model, fall, 0)} on every sensor at once."


def limits(model: Model, front: PhysicsFront) -> list[str]:
    """What the given sensors cannot tell apart."""
    sensors = [origin.sensor for origin in front.origins if origin.sensor is not None]
    resolved = any(relation.resolved for relation in front.relations)
    if len(model.channels) == 1:
        cost = "a leak of a recorded operation's size is missed" if sensors else "any lasting fall will alarm"
        return [f"One sensor cannot tell a leak from a valve that opens, or place it: {cost}."]
    if not sensors:
        unless = " unless its wave plainly comes from outside the sensors" * (front.transit_s is not None)
        return [f"A valve or pump that lowers the pressure will alarm{unless}. Record some such moves to teach them."]
    if not resolved:
        return [
            "No delay shows between the sensors at this rate, so a leak is told from an operation only by how it "
            "shares out among them, and by its size."
        ]
    said = [
        f"A leak beyond {' or '.join(model.channels[one] for one in sensors)}, or just inside, looks like an operation."
    ]
    if len(sensors) == 1:
        said.append("No operation from the other end was recorded; a slow or slight one from there may alarm.")
    else:
        said.append("Operations at both ends within a few seconds of each other can look like a leak.")
    return said


def _pressure(model: Model, value: float, channel: int) -> str:
    return f"{float(f'{value:.2g}'):g} {model.units[channel] or ''}".strip()
