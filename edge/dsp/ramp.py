"""When a pressure front began: the least-squares fit of a level, a ramp, and a gentler slope after it.

Bits: the sums over the samples (+-2**26, up to 2**12 of them) are exact in 64 bits. Each small system is then solved in
float64 with + - * / alone, which every processor rounds alike.
"""

from typing import NamedTuple

import numpy as np

from pipehark.edge.dsp.fixed import Floats, Int64s, to_fixed
from pipehark.edge.dsp.jit import kernel


class Ramp(NamedTuple):
    """In samples: the last one still level, how sure that is, and how long the ramp lasts; then its signed height."""

    onset: float
    onset_spread: float
    length: float
    height: float


def fit_ramp(values: np.ndarray, *, noise: float) -> Ramp:
    """Fit at least four integers. Every possible onset counts by its likelihood, which gives the spread."""
    centred = np.ascontiguousarray(values - int(values[0]), dtype=np.int64)
    error, length, height = _best_by_onset(centred, 1 if centred[-len(values) // 4 :].mean() > centred.mean() else -1)
    best = int(error.argmin())
    weight = np.exp((error[best] - error) / (2 * max(noise**2, error[best] / len(values))))
    weight /= weight.sum()
    onsets = np.arange(len(error))
    onset = float(weight @ onsets)
    spread = float(np.sqrt(weight @ (onsets - onset) ** 2 + 1 / 12))
    return Ramp(onset, spread, max(0.5, best + length[best] - onset), float(height[best]))


@kernel
def _best_by_onset(values: Int64s, sign: int) -> Floats:
    """For each onset: the least squared error, and that fit's length and height. The ramp goes the way of `sign`."""
    count = len(values)
    # For the hinge max(0, t - k): its sum, and its products with itself and the values, less their means.
    total, own, with_values = np.zeros(count), np.zeros(count), np.zeros(count)
    everything, squares, later, hinged = 0, 0.0, 0, 0
    for k in range(count):
        everything += values[k]
        squares += float(values[k]) * values[k]
    for k in range(count - 1, -1, -1):
        rest = count - 1 - k
        hinged += later
        later += values[k]
        total[k] = rest * (rest + 1) // 2
        own[k] = rest * (rest + 1) * (2 * rest + 1) // 6 - total[k] * total[k] / count
        with_values[k] = hinged - total[k] * everything / count
    flat = squares - float(everything) * everything / count
    out = np.zeros((3, count - 1))
    for onset in range(count - 1):
        out[0, onset] = flat
        for end in range(onset + 1, count):
            slope, bend = with_values[onset] / own[onset], 0.0
            if end < count - 1:
                shared = own[end] + total[end] * (end - onset + (total[end] - total[onset]) / count)
                determinant = own[onset] * own[end] - shared * shared
                slope = (with_values[onset] * own[end] - with_values[end] * shared) / determinant
                bend = (with_values[end] * own[onset] - with_values[onset] * shared) / determinant
            error = flat - slope * with_values[onset] - bend * with_values[end]
            if sign * slope > 0 and sign * bend <= 0 and error < out[0, onset]:
                out[0, onset], out[1, onset], out[2, onset] = error, end - onset, slope * (end - onset)
    return out


def exercise(windows: Floats) -> list[np.ndarray]:
    """Run every kernel here; see `warm.exercises`."""
    return [_best_by_onset(to_fixed(windows).values[0, :64].astype(np.int64), -1)]
