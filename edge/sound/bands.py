"""The frequency bands that the gate and the default features share."""

import functools

import numpy as np

from pipehark.edge.dsp.spectrum import band_powers
from pipehark.hardware.stream import Floats

BANDS = 128
SHORTEST_WINDOW = 320  # leaves every band a bin of its own
TOP = 0.42  # cycles per sample; above it, recorders and resamplers differ in their filters
_KNEE = 0.04  # bands are evenly wide below it, and widen with frequency above
_FIRST_BIN = 2  # the taper spreads a drifting offset over those below


@functools.cache
def band_edges(window: int) -> Floats:
    """In cycles per sample, each half way between two bins, so that rounding cannot move a bin to another band."""
    bins = np.rint((np.geomspace(_FIRST_BIN / window + _KNEE, TOP + _KNEE, BANDS + 1) - _KNEE) * window)
    steps = np.arange(BANDS + 1)
    return (np.maximum.accumulate(bins - steps) + steps - 0.5) / window


def fine_powers(windows: Floats) -> Floats:
    """The mean square in each band, shaped (windows, BANDS)."""
    return band_powers(windows, edges=band_edges(windows.shape[1]))


def levels_db(powers: Floats, count: int) -> Floats:
    """Merge neighbouring bands into `count`, in decibels. Silence is -300 dB, so that it stays finite."""
    merged = powers.reshape(*powers.shape[:-1], count, powers.shape[-1] // count).sum(axis=-1)
    return 10 * np.log10(merged + 1e-14 * merged.sum(axis=-1, keepdims=True) + 1e-30)
