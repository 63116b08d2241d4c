"""Sensor health, judged sample by sample so that the verdicts do not depend on block sizes."""

from enum import IntEnum

import msgspec
import numpy as np

from pipehark.edge.dsp.jit import kernel
from pipehark.hardware.stream import Floats

JUMP_LAG = 3  # samples over which a jump is measured; input filters smear a cut wire over about this many
# A real wave shows at another sensor with at least this share of its size, even beside a reservoir.
LEAST_ECHO = 1 / 30
_LEAP_NOISES = 10


class Verdict(IntEnum):
    OK = 0
    DOUBT = 1  # may turn out to be a fault: hold these samples back
    MISSING = 2
    STUCK = 3
    CLIPPED = 4
    SILENT = 5
    JUMP = 6


CAUSES = {
    Verdict.MISSING: "no reading",
    Verdict.STUCK: "stuck at one value",
    Verdict.CLIPPED: "clipped at the end of its range",
    Verdict.SILENT: "silent",
    Verdict.JUMP: "a change that no other sensor felt",
}


class HealthLimits(msgspec.Struct, frozen=True, kw_only=True):
    """What a working sensor looks like. Arrays have one value a channel, in its unit; infinity turns a check off."""

    level: np.ndarray
    noise: np.ndarray
    low: np.ndarray  # the range seen in training, widened
    high: np.ndarray
    stuck_samples: np.ndarray
    clipped_share: np.ndarray  # of a frame's samples, sitting exactly on its extremes
    silence: np.ndarray  # mean change from sample to sample, below which a frame is silent
    jump: np.ndarray  # change over JUMP_LAG samples that another sensor must feel too
    stir: np.ndarray  # departure from the recent level that counts as feeling something
    frame_samples: int
    smooth_samples: int
    wait_samples: int  # time for a wave to reach another sensor
    recover_samples: int


_LIMITS = np.dtype(
    [
        (name, "f8")
        for name in ("level", "noise", "low", "high", "stuck_samples", "clipped_share", "silence", "jump", "stir")
    ]
    + [(name, "i8") for name in ("frame_samples", "smooth_samples", "wait_samples", "recover_samples")]
)
_STATE = np.dtype(
    [(name, "i8") for name in ("verdict", "age", "calm", "run", "longest_run", "framed", "at_top", "at_bottom")]
    + [(name, "i8") for name in ("frame_verdict", "jump_age", "jumped", "leapt")]
    + [(name, "f8") for name in ("last", "before_last", "top", "bottom", "travel", "least_step")]
    + [(name, "f8") for name in ("lag1", "lag2", "lag3", "fast", "slow", "stirred", "jump_size", "jump_from")]
    + [("recent", "f8"), ("largest_lone_jump", "f8")]
)


class HealthMonitor:
    """Judges each channel. `verdicts` holds as of the last sample given."""

    def __init__(self, limits: HealthLimits) -> None:
        self._limits = np.zeros(len(limits.level), _LIMITS)
        for name in _LIMITS.names or ():
            self._limits[name] = getattr(limits, name)
        self._state = np.zeros(len(limits.level), _STATE)

    @property
    def verdicts(self) -> list[Verdict]:
        return [Verdict(code) for code in self._state["verdict"].tolist()]

    @property
    def largest_lone_jump(self) -> Floats:
        """By channel. In leak-free recordings it shows what the plant itself can do to one sensor."""
        return self._state["largest_lone_jump"].copy()

    def advance(self, samples: Floats) -> int:
        """Judge samples until a verdict changes. Returns that sample's index, or their count if none does."""
        return int(_advance(np.require(samples, np.float64, ["C", "W"]), self._limits, self._state))

    def skip_gap(self) -> None:
        """The next sample does not follow the last, so their difference means nothing."""
        self._state["age"] = 0


@kernel
def _advance(samples: np.ndarray, limits: np.ndarray, states: np.ndarray) -> int:
    for index in range(len(samples)):
        changed = False
        for channel in range(len(states)):
            state, limit, value = states[channel], limits[channel], samples[index, channel]
            if np.isfinite(value):
                if state["age"] == 0:
                    _begin(state, value)
                state["age"] += 1
                found = max(_check_stuck(state, limit, value), _check_frame(state, limit, value))
                if limit["jump"] < np.inf:
                    found = max(found, _check_jump(states, limits, channel, value))
                state["before_last"], state["last"] = state["last"], value
            else:
                state["age"], state["stirred"] = 0, 0.0
                found = Verdict.MISSING.value
            changed |= _settle(state, limit, found)
        if changed:
            return index
    return len(samples)


@kernel
def _begin(state: np.ndarray, value: float) -> None:
    state["last"] = state["before_last"] = state["lag1"] = state["lag2"] = state["lag3"] = value
    state["fast"] = state["slow"] = state["recent"] = value
    state["framed"] = state["jump_age"] = 0


@kernel
def _settle(state: np.ndarray, limit: np.ndarray, found: int) -> bool:
    """A fault keeps its first cause, and ends only after a calm spell, so a loose wire is one event."""
    before = state["verdict"]
    state["calm"] = state["calm"] + 1 if found == Verdict.OK.value else 0
    if before <= Verdict.DOUBT.value or state["calm"] >= limit["recover_samples"]:
        state["verdict"] = found
    return state["verdict"] != before


@kernel
def _check_stuck(state: np.ndarray, limit: np.ndarray, value: float) -> int:
    # A coarser logger than the one trained on repeats itself for longer, so the stream's own runs count too.
    allowed = max(limit["stuck_samples"], 6.0 * state["longest_run"])
    if value != state["last"]:
        if state["run"] < allowed:
            state["longest_run"] = max(state["longest_run"], min(state["run"], int(2 * limit["stuck_samples"])))
        state["run"] = 0
        state["leapt"] = abs(value - state["recent"]) > _LEAP_NOISES * limit["noise"]
    state["run"] += 1
    state["recent"] += (value - state["recent"]) / limit["recover_samples"]
    if state["run"] >= allowed:
        return Verdict.STUCK.value
    # A shared cable that is cut drops every sensor at once, like a burst, but to one value. With coarse or slow
    # readings the usual doubt would come after the alarm.
    dead_level = state["leapt"] and state["run"] > 1 and allowed > 1.5 * limit["recover_samples"]
    return Verdict.DOUBT.value if dead_level or 3 * state["run"] >= allowed else Verdict.OK.value


@kernel
def _check_frame(state: np.ndarray, limit: np.ndarray, value: float) -> int:
    """Clipping and silence, judged at the end of each frame and held until the next."""
    if state["framed"] == 0:
        state["top"] = state["bottom"] = value
        state["at_top"] = state["at_bottom"] = 0
        state["travel"], state["least_step"] = 0.0, np.inf
    if value >= state["top"]:
        state["at_top"] = state["at_top"] + 1 if value == state["top"] else 1
        state["top"] = value
    if value <= state["bottom"]:
        state["at_bottom"] = state["at_bottom"] + 1 if value == state["bottom"] else 1
        state["bottom"] = value
    step = abs(value - state["last"])
    state["travel"] += step
    if 0 < step < state["least_step"]:
        state["least_step"] = step
    state["framed"] += 1
    if state["framed"] == limit["frame_samples"]:
        mean_step = state["travel"] / state["framed"]
        # A coarse converter also repeats its extremes, but then moves by only a step or two.
        pinned = state["at_top"] + state["at_bottom"] >= limit["clipped_share"] * state["framed"]
        if pinned and mean_step >= 3 * state["least_step"]:
            state["frame_verdict"] = Verdict.CLIPPED.value
        elif mean_step < limit["silence"]:
            state["frame_verdict"] = Verdict.SILENT.value
        else:
            state["frame_verdict"] = Verdict.OK.value
        state["framed"] = 0
    return int(state["frame_verdict"])


@kernel
def _check_jump(states: np.ndarray, limits: np.ndarray, channel: int, value: float) -> int:
    """An abrupt change is real only if another sensor feels it, a wave's travel time earlier or later."""
    state, limit = states[channel], limits[channel]
    last, before_last = state["last"], state["before_last"]
    despiked = max(min(value, last), min(max(value, last), before_last))
    earlier, settled = state["lag3"], state["slow"]
    state["lag3"], state["lag2"], state["lag1"] = state["lag2"], state["lag1"], despiked
    state["fast"] += (despiked - state["fast"]) / min(state["age"], limit["smooth_samples"])
    state["slow"] += (despiked - state["slow"]) / min(state["age"], limit["wait_samples"])
    departure = abs(state["fast"] - state["slow"])
    # A fading peak, so that a wave which passed here first is still remembered when it reaches the others.
    state["stirred"] *= 1 - 1 / limit["wait_samples"]
    if departure > limit["stir"] and state["age"] > 2 * limit["smooth_samples"]:
        state["stirred"] = max(state["stirred"], departure)
    elif state["stirred"] < limit["stir"] / 4:
        state["stirred"] = 0.0

    felt, witnesses = 0.0, 0
    for other in range(len(states)):
        if other != channel and states[other]["verdict"] <= Verdict.DOUBT.value:
            felt, witnesses = max(felt, states[other]["stirred"]), witnesses + 1
    # Coming back from a glitch is abrupt too, but ends where the sensor had been.
    away = abs(despiked - settled) > limit["jump"] / 2
    abrupt = abs(despiked - earlier) > limit["jump"] and away and state["age"] > JUMP_LAG + 2

    if state["age"] == JUMP_LAG and not state["jumped"] and _alone_astray(states, limits, channel, despiked):
        state["jumped"], state["jump_from"], state["jump_size"] = 1, limit["level"], abs(despiked - limit["level"])
    if state["jumped"]:
        state["jump_age"] = 0 if abrupt and felt == 0 else state["jump_age"] + 1
        if abs(despiked - state["jump_from"]) >= state["jump_size"] / 4:
            state["calm"] = 0
            # The line may have moved meanwhile: trust the sensor again once it follows a real wave.
            follows = felt > 0 and departure > limit["stir"] and state["jump_age"] > 8 * limit["wait_samples"]
            if not (follows and limit["low"] <= despiked <= limit["high"]):
                return Verdict.JUMP.value
        elif state["calm"] + 1 < limit["recover_samples"]:
            return Verdict.OK.value
        state["jumped"] = state["jump_age"] = 0
        return Verdict.OK.value

    if state["jump_age"] == 0:
        if not abrupt or state["verdict"] > Verdict.DOUBT.value:
            return Verdict.OK.value
        state["jump_from"], state["jump_size"] = settled, 0.0
    state["jump_age"] += 1
    state["jump_size"] = max(state["jump_size"], abs(despiked - state["jump_from"]))
    glitch = state["jump_age"] <= JUMP_LAG + 1 and not away
    homecoming = limit["low"] <= despiked <= limit["high"] and not limit["low"] <= state["jump_from"] <= limit["high"]
    if (
        glitch
        or homecoming
        or witnesses == 0
        or (felt > LEAST_ECHO * state["jump_size"] and state["jump_age"] >= JUMP_LAG)
    ):
        state["jump_age"] = 0
        return Verdict.OK.value
    if state["jump_age"] <= limit["wait_samples"]:
        return Verdict.DOUBT.value
    state["jumped"] = 1
    state["largest_lone_jump"] = max(state["largest_lone_jump"], state["jump_size"])
    return Verdict.JUMP.value


@kernel
def _alone_astray(states: np.ndarray, limits: np.ndarray, channel: int, value: float) -> bool:
    """A sensor that failed before the stream began: far from any trained level, while the others are at theirs."""
    limit, usual = limits[channel], 0
    for other in range(len(states)):
        if other != channel and states[other]["age"] > 0:
            usual += limits[other]["low"] <= states[other]["last"] <= limits[other]["high"]
    beyond = max(limit["low"] - value, value - limit["high"])
    return usual == len(states) - 1 and beyond > 0 and abs(value - limit["level"]) > 0.9 * abs(limit["level"])


def exercise(windows: Floats) -> list[np.ndarray]:
    """Run every kernel here; see `warm.exercises`."""
    one = np.ones(len(windows))
    arrays = dict.fromkeys(("level", "noise", "low", "high", "clipped_share", "silence", "jump", "stir"), one / 2)
    limits = HealthLimits(
        **arrays, stuck_samples=30 * one, frame_samples=64, smooth_samples=2, wait_samples=8, recover_samples=8
    )
    monitor = HealthMonitor(limits)
    return [np.array([monitor.advance(windows.T), *monitor.verdicts])]
