"""The Hartley and cosine transforms of real signals, in integers, for any length.

Bits: each result is a sum of two or four 32-bit values from `fourier`, times Q30 weights, rounded to 32 bits in pairs.
No result is larger than the root mean square of the samples as `fourier` shifted them, so nothing saturates.
"""

import functools

import numpy as np

from pipehark.edge.dsp.fixed import Floats, Int32s, Int64s
from pipehark.edge.dsp.fourier import complex_transform, cosine
from pipehark.edge.dsp.jit import kernel
from pipehark.edge.dsp.words import HALF_Q30, Q30, high, mul


def hartley_transform(values: Int32s) -> tuple[Int32s, Floats]:
    """The DFT's real part less its imaginary part, for rows within +-2**30; and each row's scale.

    A row's squares add up to at most 2**60, by Parseval.
    """
    length = values.shape[1]
    # Pairs of real samples are complex words as they stand, and need a transform only half as long.
    words = values.view(np.uint32).astype(np.int64) if length % 2 else values.view(np.int64).copy()
    spectrum, scale = complex_transform(words)
    return _combined(spectrum.view(np.int32), _hartley_terms(length)), scale if length % 2 else 2 * scale


@kernel
def doubled_power(hartley: Int32s, k: int) -> int:
    """Twice the DFT's squared magnitude in bin k of one row."""
    ahead, behind = hartley[k], hartley[-k]
    return mul(ahead, ahead) + mul(behind, behind)


def cosine_transform(values: Int32s) -> tuple[Int32s, Floats]:
    """DCT-II, sum of x[i] cos(pi k (i + 1/2) / n), by Makhoul's reordering; and each row's scale."""
    order, _, terms = _cosine_plan(values.shape[1])
    hartley, scale = hartley_transform(values.take(order, axis=1))
    return _combined(hartley, terms), scale


def inverse_cosine_transform(values: Int32s) -> tuple[Int32s, Floats]:
    """Undo `cosine_transform`, for signals whose mean is zero."""
    _, order, terms = _cosine_plan(values.shape[1])
    signal, scale = hartley_transform(_combined(values, terms))
    return signal.take(order, axis=1), scale * (2 / values.shape[1])


def _terms(places: list[Int64s], weights: list[Floats]) -> Int64s:
    """For each term of each result: the weight in the low half of a word, and the place of its value in the high."""
    return np.array(places, np.int64) << 32 | np.rint(np.array(weights) * Q30).astype(np.int64) & 0xFFFFFFFF


@functools.lru_cache(maxsize=16)
def _hartley_terms(length: int) -> Int64s:
    k = np.arange(length)
    if length % 2:
        return _terms([2 * k, 2 * k + 1], [np.ones(length), -np.ones(length)])
    cos, sin = cosine(k / length), cosine(k / length - 0.25)
    ahead, behind = 2 * k % length, -2 * k % length
    weights = [1 + cos - sin, cos + sin - 1, 1 - cos + sin, cos + sin + 1]
    return _terms([ahead, ahead + 1, behind, behind + 1], [weight / 4 for weight in weights])


@functools.lru_cache(maxsize=16)
def _cosine_plan(length: int) -> tuple[Int64s, Int64s, Int64s]:
    """The order of the samples, its inverse, and the terms that lead from Hartley to cosine, or half way back."""
    k = np.arange(length)
    order = np.concatenate([k[::2], k[1::2][::-1]])
    cos, sin = cosine(k / (4 * length)), cosine(k / (4 * length) - 0.25)
    return order, np.argsort(order), _terms([k, -k % length], [(cos - sin) / 2, (cos + sin) / 2])


def _combined(values: Int32s, terms: Int64s) -> Int32s:
    out = np.zeros((len(values), terms.shape[1]), np.int32)
    _add_terms(values, terms, out)
    return out


@kernel
def _add_terms(values: Int32s, terms: Int64s, out: Int32s) -> None:
    for row in range(len(values)):
        source, target = values[row], out[row]
        for pair in range(0, len(terms), 2):
            firsts, seconds = terms[pair], terms[pair + 1]
            for i in range(len(target)):
                first, second = firsts[i], seconds[i]
                target[i] += (mul(source[high(first)], first) + mul(source[high(second)], second) + HALF_Q30) >> 30
