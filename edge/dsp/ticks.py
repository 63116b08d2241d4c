"""From samples to ticks: take out spikes, low-pass, and keep one value in `tick_samples`.

Bits: samples are +-2**26. The weighted sum is exact in 64 bits for ticks of up to 2**18 samples, and the one
division rounds to nearest.
"""

import numpy as np

from pipehark.edge.dsp.fixed import Floats, Int32s, Int64s, to_fixed
from pipehark.edge.dsp.jit import kernel

TICK_BITS = 26


@kernel
def despike(samples: Int32s, limit: Int32s, reach: int) -> Int32s:
    """Replace each sample that is more than `limit` from the median of those within `reach` of it.

    The rest pass unchanged, since a median is noisier than a mean. The result lacks `reach` samples at each end.
    """
    out = np.empty((max(0, len(samples) - 2 * reach), samples.shape[1]), np.int32)
    for i in range(len(out)):
        for channel in range(samples.shape[1]):
            value, below, above = samples[i + reach, channel], 0, 0
            for k in range(i, i + 2 * reach + 1):
                below += samples[k, channel] < value - limit[channel]
                above += samples[k, channel] > value + limit[channel]
            if below > reach or above > reach:
                for k in range(i, i + 2 * reach + 1):
                    less, more = 0, 0
                    for other in range(i, i + 2 * reach + 1):
                        less += samples[other, channel] < samples[k, channel]
                        more += samples[other, channel] > samples[k, channel]
                    if less <= reach and more <= reach:
                        value = samples[k, channel]
            out[i, channel] = value
    return out


@kernel
def decimate(samples: Int32s, tick_samples: int) -> Int64s:
    """Triangular means of 2 * tick_samples - 1 samples. A plain mean would fold pump ripple down into a slow wave."""
    width, total = 2 * tick_samples - 1, tick_samples * tick_samples
    out = np.empty((max(0, (len(samples) - width) // tick_samples + 1), samples.shape[1]), np.int64)
    for tick in range(len(out)):
        for channel in range(samples.shape[1]):
            weighted = np.int64(total // 2)
            for k in range(width):
                weighted += min(k + 1, width - k) * np.int64(samples[tick * tick_samples + k, channel])
            out[tick, channel] = weighted // total
    return out


def exercise(windows: Floats) -> list[np.ndarray]:
    """Run every kernel here; see `warm.exercises`."""
    samples = np.ascontiguousarray(to_fixed(windows).values.T)
    clean = despike(samples, np.full(len(windows), 1 << 21, np.int32), 2)
    return [clean, decimate(clean, 5)]
