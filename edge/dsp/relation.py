"""How far one sensor is from what another one, and its own past, predict.

Bits: ticks are +-2**26, states Q10 within +-4, taps Q18 within +-16. A step times a state is below 2**29 once shifted,
so 512 such products with taps fit 64 bits. Results keep 18 fraction bits: they are summed without end, and rounding
them would drift.
"""

import numpy as np

from pipehark.edge.dsp.fixed import Floats, Int32s, Int64s, to_fixed
from pipehark.edge.dsp.jit import kernel

STATE_BITS = 10
TAP_BITS = 18
MAX_TAP = 16
MAX_STATE = 4
AXIS_BITS = 24


@kernel
def state_steps(pair: Int64s, centre: Int64s, axes: Int64s, smooth: int) -> Int64s:
    """The steps of a (driver, follower) pair, plain and times each state, shaped (1 + states, 2, ticks).

    A state is the pair's recent level along one of `axes` (Q24 states per quantum). It stands for the flow, which
    sets how much a wave fades on its way. The first `smooth` ticks give zeros.
    """
    out = np.zeros((1 + len(axes), 2, len(pair)), np.int64)
    driver_sum, follower_sum, bound = 0, 0, MAX_STATE << STATE_BITS
    for tick in range(len(pair)):
        driver_sum += pair[tick, 0] - centre[0]
        follower_sum += pair[tick, 1] - centre[1]
        if tick < smooth:
            continue
        driver_sum -= pair[tick - smooth, 0] - centre[0]
        follower_sum -= pair[tick - smooth, 1] - centre[1]
        for side in range(2):
            step = pair[tick, side] - pair[tick - 1, side]
            out[0, side, tick] = step
            for axis in range(len(axes)):
                state = (driver_sum * axes[axis, 0] + follower_sum * axes[axis, 1]) // smooth
                state = max(-bound, min(bound, state >> (AXIS_BITS - STATE_BITS)))
                # Halves round away from zero, so that noise adds up to nothing.
                size = (abs(step * state) + (1 << (STATE_BITS - 1))) >> STATE_BITS
                out[1 + axis, side, tick] = size if step * state > 0 else -size
    return out


@kernel
def residual_steps(steps: Int64s, taps: Int32s, first: int) -> Int64s:
    """From tick `first` on, in Q18: the residual's step, and the flux: the sum of the sizes that went into it."""
    out = np.zeros((2, steps.shape[2] - first), np.int64)
    residual, flux = out[0], out[1]
    for tick in range(len(residual)):
        residual[tick] = steps[0, 1, first + tick] << TAP_BITS
    for term in range(taps.shape[0]):
        for side in range(2):
            for lag in range(taps.shape[2]):
                tap, earlier = np.int64(taps[term, side, lag]), steps[term, side, first - lag :]
                if tap == 0:
                    continue
                for tick in range(len(residual)):
                    residual[tick] -= tap * earlier[tick]
                if term == 0:
                    for tick in range(len(residual)):
                        flux[tick] += abs(tap * earlier[tick])
    return out


def exercise(windows: Floats) -> list[np.ndarray]:
    """Run every kernel here; see `warm.exercises`."""
    pair = np.ascontiguousarray(to_fixed(windows).values[[0, -1]].T, dtype=np.int64)
    steps = state_steps(pair, np.zeros(2, np.int64), np.array([[3, -2]]), 2)
    return [steps, residual_steps(steps, np.arange(-4, 4, dtype=np.int32).reshape(2, 2, 2) << 14, 2)]
