"""Means and peaks over recent ticks.

Bits: running sums are 64-bit and may wrap; the difference of two is exact while the window's own sum fits.
"""

import numpy as np

from pipehark.edge.dsp.fixed import Floats, Int64s, to_fixed
from pipehark.edge.dsp.jit import kernel


@kernel
def window_means(sums: Int64s, stops: Int64s, windows: Int64s) -> Floats:
    """Means shaped (columns, windows, stops), from running sums shaped (ticks, columns).

    A window is (ticks from its end to the stop, length). One that begins before the sums do is cut short.
    """
    out = np.empty((sums.shape[1], len(windows), len(stops)))
    for column in range(sums.shape[1]):
        for window in range(len(windows)):
            back, length = windows[window]
            for index in range(len(stops)):
                stop = max(1, stops[index] - back)
                first = max(0, stop - length)
                out[column, window, index] = (sums[stop, column] - sums[first, column]) / (stop - first)
    return out


@kernel
def recent_peaks(values: Floats, length: int) -> Floats:
    """Along each row, the highest of every `length` values in a row."""
    out = values[:, length - 1 :].copy()
    for row in range(len(values)):
        peaks = out[row]
        for back in range(length - 1):
            earlier = values[row, back:]
            for index in range(len(peaks)):
                peaks[index] = earlier[index] if earlier[index] > peaks[index] else peaks[index]
    return out


def exercise(windows: Floats) -> list[np.ndarray]:
    """Run every kernel here; see `warm.exercises`."""
    sums = np.ascontiguousarray(to_fixed(windows).values.T.cumsum(axis=0, dtype=np.int64))
    means = window_means(sums, np.arange(1, len(sums)), np.array([[0, 2], [3, 8]]))
    return [means, recent_peaks(means[0], 2)]
