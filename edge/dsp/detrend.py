"""Removing a window's least-squares cubic.

Bits: samples are +-2**23 and the four orthonormal polynomials Q30, so a projection fits in 64 bits up to 2**18 samples.
Projections keep 4 more bits than the samples, and so does the result, which is within +-2**29.
"""

import functools
import math

import numpy as np

from pipehark.edge.dsp.fixed import Fixed, Int32s, Int64s
from pipehark.edge.dsp.jit import kernel
from pipehark.edge.dsp.words import HALF_Q30, Q30, mul

_GUARD_BITS = 4
_ROUNDING_NOISE = 2 << _GUARD_BITS


def detrend(fixed: Fixed) -> Fixed:
    """What a cubic leaves of each window. Mere rounding noise becomes zero, so that no later stage magnifies it."""
    out = np.empty_like(fixed.values)
    _subtract_projections(fixed.values, _polynomials(out.shape[1]), np.empty(out.shape[1], np.int64), out)
    return Fixed(out, fixed.quantum / (1 << _GUARD_BITS), np.zeros(len(out)))


@functools.lru_cache(maxsize=16)
def _polynomials(length: int) -> Int32s:
    """Gram's polynomials, which are orthogonal on evenly spaced points."""
    t = np.arange(length) - (length - 1) / 2
    rows = (np.ones(length), t, t * t - (length**2 - 1) / 12, t * (t * t - (3 * length**2 - 7) / 20))
    return np.rint([row * (Q30 / math.sqrt(math.fsum(row * row))) for row in rows]).astype(np.int32)


@kernel
def _subtract_projections(values: Int32s, polynomials: Int32s, trend: Int64s, out: Int32s) -> None:
    length = values.shape[1]
    for row in range(len(values)):
        for i in range(length):
            trend[i] = HALF_Q30
        for degree in range(len(polynomials)):
            projection = 0
            for i in range(length):
                projection += mul(values[row, i], polynomials[degree, i])
            projection >>= 30 - _GUARD_BITS
            for i in range(length):
                trend[i] += projection * polynomials[degree, i]
        bits = 0
        for i in range(length):
            out[row, i] = (values[row, i] << _GUARD_BITS) - (trend[i] >> 30)
            bits |= abs(out[row, i])
        if bits < _ROUNDING_NOISE:
            for i in range(length):
                out[row, i] = 0
