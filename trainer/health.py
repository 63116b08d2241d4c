"""Learning what a working sensor looks like."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from scipy.ndimage import median_filter
from scipy.signal import lfilter

from pipehark.edge.health import JUMP_LAG, HealthLimits, HealthMonitor
from pipehark.edge.model import Sensor
from pipehark.hardware.stream import Floats
from pipehark.trainer.spread import excerpts, robust_spread

UNKNOWN_TRANSIT_S = 8.0  # about ten kilometres


def fit_health(stretches: Sequence[Floats], *, sensor: Sensor, rate_hz: float, transit_s: float | None) -> HealthLimits:
    """Limits that the training recordings themselves pass. `transit_s` is a wave's time across the sensors."""
    parts = excerpts(stretches)
    frame = max(64, round(rate_hz / 2))
    sound = sensor == "hydrophone"
    low = np.min([samples.min(axis=0) for samples in stretches], axis=0)
    high = np.max([samples.max(axis=0) for samples in stretches], axis=0)
    noise = robust_spread(np.concatenate([np.diff(samples, axis=0) for samples in parts])) / np.sqrt(2)
    longest_run = np.max([[_longest_run(column) for column in samples.T] for samples in stretches], axis=0)
    quietest = np.min([np.abs(np.diff(part, axis=0)).mean(axis=0) for part in parts], axis=0)
    off = np.full(len(low), np.inf)
    limits = HealthLimits(
        level=np.median(np.concatenate(parts), axis=0),
        noise=noise,
        low=low - (high - low) / 4,
        high=high + (high - low) / 4,
        stuck_samples=np.maximum(4.0 * longest_run, max(30, rate_hz / (4 if sound else 1))),
        # A signal that is flat for frames on end in training cannot be told from a clipped one.
        clipped_share=np.where(longest_run > frame, np.inf, 0.1 if sound else 0.3),
        silence=quietest / 30 if sound else np.zeros(len(low)),
        jump=off,
        stir=off,
        frame_samples=frame,
        smooth_samples=max(1, round(rate_hz / 10)),
        wait_samples=max(5, round((1.25 * (transit_s or UNKNOWN_TRANSIT_S) + 1) * rate_hz)),
        recover_samples=max(10, round(rate_hz * (0.5 if sound else 2))),
    )
    if sound or len(low) == 1:
        return limits
    limits = _fit_jumps(limits, stretches, parts)
    if transit_s is None:
        # With no wave seen to travel, nothing says that a valve's jump must show elsewhere too.
        lasting = [median_filter(part, size=(2 * JUMP_LAG + 1, 1), mode="reflect") for part in parts]
        largest = np.abs(_jumps(lasting)).max(axis=0, initial=0)
        limits = replace(limits, jump=np.maximum(limits.jump, 1.5 * largest))
    return limits


def _jumps(parts: Sequence[Floats]) -> Floats:
    return np.concatenate([samples[JUMP_LAG:] - samples[:-JUMP_LAG] for samples in parts])


def _fit_jumps(limits: HealthLimits, stretches: Sequence[Floats], parts: Sequence[Floats]) -> HealthLimits:
    departures = np.concatenate(
        [_smooth(samples, limits.smooth_samples) - _smooth(samples, limits.wait_samples) for samples in parts]
    )
    limits = replace(limits, jump=8 * robust_spread(_jumps(parts)), stir=5 * robust_spread(departures))
    lone = np.zeros(len(limits.level))
    for samples in stretches:
        monitor, done = HealthMonitor(limits), 0
        while done < len(samples):
            done += monitor.advance(samples[done:]) + 1
        lone = np.maximum(lone, monitor.largest_lone_jump)
    return replace(limits, jump=np.maximum(limits.jump, 2 * lone))


def _smooth(samples: Floats, length: int) -> Floats:
    return lfilter([1 / length], [1, 1 / length - 1], samples - samples[:length].mean(axis=0), axis=0)


def _longest_run(values: Floats) -> int:
    changes = np.flatnonzero(values[1:] != values[:-1])
    return int(np.diff(changes, prepend=-1, append=len(values) - 1).max())
