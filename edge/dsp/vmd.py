"""Variational mode decomposition (the hydrophone paper's Eq. 8 to 13), with its selection and sum of modes.

With mirrored ends and no dual ascent, each mode is the window's cosine transform times a real gain, so Eq. 10 and 11
need only the power spectrum. Neighbouring bins are merged at their centre of power, except where the power is
concentrated. Correlations come from Parseval's theorem, and one inverse transform gives the sum of the chosen modes.

Bits: amplitudes are shifted so that their squares add up to under 2**60. A mode lies between zero and the amplitude,
so every sum of products fits in 64 bits at any length. Frequencies are multiplied by the square root of alpha and held
in Q25; Eq. 10's denominator and the final gains are Q20. Divisions truncate. Nothing saturates.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipehark.edge.dsp.fixed import Fixed, Int32s, Int64s
from pipehark.edge.dsp.fourier import cosine_transform, inverse_cosine_transform
from pipehark.edge.dsp.jit import kernel
from pipehark.edge.dsp.words import HALF_Q30, Q20, bit_length, divide_q20, greater, isqrt, lesser, mul

N_MODES = 7
ALPHA = 2000  # in 1 + alpha (f - centre)**2, f in cycles per sample, as in the authors of VMD's own code
TOLERANCE = 1e-7
MAX_ITERATIONS = 500

_EVEN_BINS = 160  # no merged bin is wider than the band over this
_POWER_SHARES = 128  # nor does it go on growing once it holds the power over this
_VECTOR = 8
_MOST_BINS = _EVEN_BINS + _POWER_SHARES + 2 * _VECTOR
_NYQUIST = round(math.sqrt(ALPHA) * (1 << 24))
_TOLERANCE_Q36 = round(TOLERANCE * (1 << 36))


class Decomposition(NamedTuple):
    """The sum of each window's chosen modes; which those were, and every mode's centre in cycles per sample."""

    signal: Fixed
    selected: NDArray[np.bool_]
    centres: NDArray[np.float64]


def vmd(detrended: Fixed) -> Decomposition:
    """Split windows of zero mean into modes, and keep those at least half as correlated with the window as the best."""
    spectrum, scale = cosine_transform(detrended.values)
    selected, centres = np.zeros((len(spectrum), N_MODES), np.bool_), np.empty((len(spectrum), N_MODES), np.int64)
    _filter_rows(
        spectrum,
        np.empty((3, _MOST_BINS), np.int32),
        np.empty((N_MODES, _MOST_BINS), np.int32),
        np.empty((2, N_MODES), np.int64),
        selected,
        centres,
    )
    values, inverse_scale = inverse_cosine_transform(spectrum)
    signal = Fixed(values, detrended.quantum * scale * inverse_scale, detrended.level)
    return Decomposition(signal, selected, centres / (2 * _NYQUIST))


@kernel
def _filter_rows(
    spectra: Int32s, bins: Int32s, modes: Int32s, per_mode: Int64s, selected: NDArray[np.bool_], centres: Int64s
) -> None:
    frequency, amplitude, residual = bins[0], bins[1], bins[2]
    energies, correlations = per_mode[0], per_mode[1]
    for row in range(len(spectra)):
        spectrum, centre = spectra[row], centres[row]
        count = _merge_bins(spectrum, frequency, amplitude)
        padded = (count + _VECTOR - 1) // _VECTOR * _VECTOR
        for i in range(count, padded):
            frequency[i] = amplitude[i] = 0
        for i in range(padded):
            residual[i] = amplitude[i]
        for k in range(N_MODES):
            centre[k], energies[k] = k * _NYQUIST // N_MODES, 0
            for i in range(padded):
                modes[k, i] = 0
        if count == 0:
            continue

        for _ in range(MAX_ITERATIONS):
            change = 0
            for k in range(N_MODES):
                here = centre[k]
                energy = moment = step = 0
                for i in range(padded):
                    offset, before = frequency[i] - here, modes[k, i]
                    target = residual[i] + before
                    mode = divide_q20(target, Q20 + (mul(offset, offset) >> 30))  # Eq. 10
                    modes[k, i], residual[i] = mode, target - mode
                    energy += mul(mode, mode)
                    moment += mul((mul(mode, offset) + HALF_Q30) >> 30, mode)
                    step += mul(mode - before, mode - before)
                centre[k] = greater(0, lesser(here + (_fraction_q36(moment, energy) >> 6), _NYQUIST))  # Eq. 11
                change += _fraction_q36(step, energies[k])  # Eq. 13
                energies[k] = energy
            if change < _TOLERANCE_Q36:
                break

        best = 0
        for k in range(N_MODES):
            shared = 0
            for i in range(count):
                shared += mul(modes[k, i], amplitude[i])
            correlations[k] = shared // (isqrt(energies[k]) + 1)
            best = greater(best, correlations[k])
        gains = residual
        for k in range(N_MODES):
            selected[row, k] = 2 * correlations[k] >= best
        for i in range(count):
            kept = 0
            for k in range(N_MODES):
                kept += modes[k, i] * selected[row, k]
            gains[i] = divide_q20(kept, amplitude[i])
        _apply_gains(spectrum, frequency, gains, count)


@kernel
def _fraction_q36(top: int, bottom: int) -> int:
    """top / bottom, saturating at +-1."""
    if abs(top) >= bottom:
        return ((top > 0) - (top < 0)) << 36
    up = lesser(62 - bit_length(abs(top)), 36)
    return (top << up) // (bottom >> (36 - up))


@kernel
def _merge_bins(spectrum: Int32s, frequency: Int32s, amplitude: Int32s) -> int:
    """Fill in the merged bins that hold any power, and count them."""
    length = len(spectrum)
    spectrum[0] = total = 0
    for i in range(length):
        total += mul(spectrum[i], spectrum[i])
    up = 60 - bit_length(total)
    widest, share = (length + _EVEN_BINS - 1) // _EVEN_BINS, (total << up) // _POWER_SHARES
    count = start = 0
    while start < length:
        width, most = 0, lesser(widest, length - start)
        power = moment = 0
        while width < most and power <= share:
            part = mul(spectrum[start + width], spectrum[start + width]) << up
            power += part
            moment += (part >> 11) * width  # a merged bin is under 2**11 wide
            width += 1
        if power >> 11:
            position_q12 = (start << 12) + (_fraction_q36(moment, (power >> 11) * width) * width >> 24)
            frequency[count], amplitude[count] = position_q12 * _NYQUIST // length >> 12, isqrt(power)
            count += 1
        start += width
    return count


@kernel
def _apply_gains(spectrum: Int32s, frequency: Int32s, gains: Int32s, count: int) -> None:
    """Multiply the spectrum by straight lines through the merged bins' gains."""
    length, i = len(spectrum), 0
    spacing_q12 = (_NYQUIST << 12) // length
    for right in range(count + 1):
        left = greater(right - 1, 0)
        stop, slope_q20 = length, 0
        if right < count:
            stop = lesser((frequency[right] << 12) // spacing_q12 + 1, length)
            slope_q20 = ((gains[right] - gains[left]) << 20) // greater(frequency[right] - frequency[left], 1)
        while i < stop:
            gain = gains[left] + (slope_q20 * ((i * spacing_q12 >> 12) - frequency[left]) >> 20)
            spectrum[i] = (spectrum[i] * gain + Q20 // 2) >> 20
            i += 1
