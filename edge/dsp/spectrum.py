"""Power in frequency bands."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from pipehark.edge.dsp.fixed import Floats, Int32s, Int64s, as_windows, in_batches, to_fixed
from pipehark.edge.dsp.fourier import cosine
from pipehark.edge.dsp.jit import kernel
from pipehark.edge.dsp.real_transforms import doubled_power, hartley_transform
from pipehark.edge.dsp.words import HALF_Q30, Q30, mul
from pipehark.errors import InputError

_GUARD_BITS = 6


def band_powers(windows: ArrayLike, *, edges: ArrayLike) -> Floats:
    """The mean square in each band, shaped (windows, len(edges) - 1), in the square of the samples' unit.

    `edges` rise, in cycles per sample. A band holds the bins from its lower edge to just under its upper one, or
    through the last bin if that edge is 0.5. A band with no bin reads 0. Each window loses its mean and is Hann
    tapered, so bands that cover 0 to 0.5 add up to about its variance.

    Bits: 24-bit samples gain 6 guard bits and meet a Q30 taper, rounded. Powers add in 64 bits and cannot overflow.
    """
    array = as_windows(windows)
    length = array.shape[1]
    bounds = np.asarray(edges, np.float64)
    if bounds.ndim != 1 or len(bounds) < 2 or not (np.diff(bounds, prepend=0, append=0.5 + 1e-9) >= 0).all():
        raise InputError("band edges must be two or more frequencies that rise within 0 to 0.5 cycles per sample")
    first_bins = np.searchsorted(np.arange(length // 2 + 1) / length, np.where(bounds < 0.5, bounds, np.inf))

    def compute(batch: Floats) -> Floats:
        fixed = to_fixed(batch)
        _taper(fixed.values, _hann(length))
        spectra, scale = hartley_transform(fixed.values)
        bands = np.empty((len(batch), len(first_bins) - 1), np.int64)
        _add_bands(spectra, first_bins, bands)
        unit = scale * fixed.quantum / (length << _GUARD_BITS)
        return bands * (unit * unit * (4 / 3))[:, None]  # doubled, and the taper keeps 3/8 of the power

    return in_batches(compute, array)


@functools.lru_cache(maxsize=16)
def _hann(length: int) -> Int64s:
    return np.rint(Q30 / 2 * (1 - cosine(np.arange(length) / length))).astype(np.int64)


@kernel
def _taper(values: Int32s, taper: Int64s) -> None:
    length = values.shape[1]
    for row in range(len(values)):
        total = 0
        for i in range(length):
            total += values[row, i]
        mean = (total << _GUARD_BITS) // length
        for i in range(length):
            values[row, i] = (mul((values[row, i] << _GUARD_BITS) - mean, taper[i]) + HALF_Q30) >> 30


@kernel
def _add_bands(spectra: Int32s, first_bins: Int64s, bands: Int64s) -> None:
    for row in range(len(spectra)):
        spectrum = spectra[row]
        for band in range(bands.shape[1]):
            total = 0
            for k in range(first_bins[band], first_bins[band + 1]):
                # Every bin but those at 0 Hz and half the rate has a twin at a negative frequency.
                total += doubled_power(spectrum, k) << (0 < 2 * k < len(spectrum))
            bands[row, band] = total


def exercise(windows: Floats) -> list[np.ndarray]:
    """Run every kernel here; see `warm.exercises`."""
    return [band_powers(windows, edges=[0, 0.01, 0.1, 0.5])]
