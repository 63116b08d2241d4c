"""The discrete Fourier transform, in integers, for any length.

A complex number is one int64, with the real part in its low half. Each row is shifted up to fill 29 bits. A stage of
radix p sums p products with Q30 roots of unity over p in 64 bits, so magnitudes never grow and nothing saturates; it
rounds to 32 bits twice. On noise the error is over 120 dB down at 2000 samples, and 100 dB at the longest window.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from pipehark.edge.dsp.fixed import Floats, Int64s
from pipehark.edge.dsp.jit import kernel
from pipehark.edge.dsp.words import HALF_Q30, Q30, bit_length, greater, mul, pack

_LARGEST_RADIX = 100  # beyond it Bluestein's convolution is quicker


def complex_transform(rows: Int64s) -> tuple[Int64s, Floats]:
    """The DFT of each row, which it may overwrite, and each row's scale."""
    length = rows.shape[1]
    if _radices(length)[-1] > _LARGEST_RADIX:
        return _bluestein(rows)
    scale = np.empty(len(rows))
    _stockham(rows, *_plan(length), np.empty((3, length), np.int64), scale)
    return rows, scale


def cosine(turns: Floats) -> Floats:
    """cos(2 pi turns) from its series, since `np.cos` may differ in its last bit between processors."""
    angle = 2 * np.pi * (turns - np.rint(turns))
    total = np.ones_like(angle)
    for term in range(30, 0, -2):
        total = 1 - total * angle * angle / (term * (term - 1))
    return total


def _phasors(turns: Floats, size: float = Q30) -> Int64s:
    """size * exp(-2 pi i turns), as complex words."""
    real, imag = (np.rint(size * cosine(turns + lead)).astype(np.int64) for lead in (0, 0.25))
    return (real & 0xFFFFFFFF) | (imag << 32)


def _bluestein(rows: Int64s) -> tuple[Int64s, Floats]:
    length = rows.shape[1]
    chirp, response, response_scale = _chirp_plan(length)
    _rotate(rows, chirp)
    spectrum, first_scale = complex_transform(np.pad(rows, ((0, 0), (0, len(response) - length))))
    _rotate(spectrum, response)
    backwards, second_scale = complex_transform(spectrum)
    result = backwards.take(-np.arange(length), axis=1)
    _rotate(result, chirp)
    return result, first_scale * second_scale * response_scale


@functools.lru_cache(maxsize=16)
def _radices(length: int) -> tuple[int, ...]:
    found = []
    for radix in (4, *range(2, _LARGEST_RADIX + 1)):
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return (*found, length) if length > 1 else tuple(found)


@functools.lru_cache(maxsize=16)
def _plan(length: int) -> tuple[Int64s, Int64s, Int64s, NDArray[np.uint32]]:
    """For each stage: its radix, its butterfly's weights, a twiddle for each output, and the order of the outputs."""
    radices = _radices(length)
    weights = np.zeros((len(radices), max(radices), max(radices)), np.int64)
    twiddles = np.empty((len(radices), length), np.int64)
    orders = np.empty((len(radices), length), np.uint32)
    circle = _phasors(np.arange(length) / length)
    stride = 1
    for stage, radix in enumerate(radices):
        legs = np.arange(radix)
        weights[stage, :radix, :radix] = _phasors(np.outer(legs, legs) / radix, Q30 / radix)
        twiddles[stage] = circle[np.outer(legs, np.arange(length // radix) // stride * stride).ravel()]
        orders[stage] = np.arange(length).reshape(radix, -1, stride).transpose(1, 0, 2).ravel()
        stride *= radix
    return np.array(radices, np.int64), weights, twiddles, orders


@functools.lru_cache(maxsize=4)
def _chirp_plan(length: int) -> tuple[Int64s, Int64s, float]:
    """The chirp, the spectrum of its conjugate shifted up to 30 bits, and the scale of a convolution with that."""
    size = 1 << (2 * length - 2).bit_length()
    index = np.arange(1 - length, length)
    turns = index * index % (2 * length) / (2 * length)
    wrapped = np.zeros((1, size), np.int64)
    wrapped[0, index] = _phasors(-turns)
    response, scale = complex_transform(wrapped)
    parts = response.view(np.int32)
    shift = 30 - int(np.abs(parts).max()).bit_length()
    parts <<= shift
    return _phasors(turns[length - 1 :]), response[0], float(scale[0]) / (size << shift)


@kernel
def _rotate(rows: Int64s, phasors: Int64s) -> None:
    for row in range(rows.shape[0]):
        for i in range(rows.shape[1]):
            z, w = rows[row, i], phasors[i]
            rows[row, i] = _times(z, z >> 32, w)


@kernel
def _times(real: int, imag: int, w: int) -> int:
    return pack(
        (mul(real, w) - mul(imag, w >> 32) + HALF_Q30) >> 30, (mul(real, w >> 32) + mul(imag, w) + HALF_Q30) >> 30
    )


@kernel
def _add_product(real: int, imag: int, z: int, w: int) -> tuple[int, int]:
    return real + mul(z, w) - mul(z >> 32, w >> 32), imag + mul(z, w >> 32) + mul(z >> 32, w)


@kernel
def _stockham(
    rows: Int64s,
    radices: Int64s,
    weights: Int64s,
    twiddles: Int64s,
    orders: NDArray[np.uint32],
    work: Int64s,
    scale: Floats,
) -> None:
    length = rows.shape[1]
    real, imag, staged = work[0], work[1], work[2]
    for row in range(rows.shape[0]):
        data = rows[row]
        bits = 0
        for i in range(length):
            bits |= abs(mul(data[i], 1)) | abs(data[i] >> 32)
        shift = greater(29 - bit_length(bits), 0)
        scale[row] = length / (1 << shift)
        for i in range(length):
            data[i] = pack(data[i] << shift, data[i] >> 32 << shift)

        for stage in range(len(radices)):
            radix = radices[stage]
            span = length // radix
            for output in range(radix):
                if radix & 1:  # an odd leg starts the sums; the others go in pairs, which halves the stores
                    for j in range(span):
                        real[j], imag[j] = _add_product(HALF_Q30, HALF_Q30, data[j], weights[stage, output, 0])
                else:
                    for j in range(span):
                        real[j] = imag[j] = HALF_Q30
                for leg in range(radix & 1, radix, 2):
                    w, source = weights[stage, output, leg], data[leg * span :]
                    next_w, next_source = weights[stage, output, leg + 1], source[span:]
                    for j in range(span):
                        a, b = _add_product(real[j], imag[j], source[j], w)
                        real[j], imag[j] = _add_product(a, b, next_source[j], next_w)
                turn, target = twiddles[stage, output * span :], staged[output * span :]
                for j in range(span):
                    target[j] = _times(real[j] >> 30, imag[j] >> 30, turn[j])
            for i in range(length):
                data[i] = staged[orders[stage, i]]
