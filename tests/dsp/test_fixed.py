import math
from fractions import Fraction

import numpy as np
import pytest
from dsp.signals import KINDS, signal

from pipehark.edge.dsp.fixed import MAX_WINDOW, SAMPLE_BITS, quantise, to_fixed, to_float
from pipehark.edge.dsp.jit import kernel
from pipehark.edge.dsp.words import divide_q20, isqrt
from pipehark.errors import InputError


@pytest.mark.parametrize("kind", KINDS)
def test_a_window_fills_the_scale_and_comes_back_within_half_a_step(kind):
    x = signal(kind, 400)
    fixed = to_fixed([x])
    assert (fixed.values.min(), fixed.values.max()) == (-(1 << SAMPLE_BITS), 1 << SAMPLE_BITS)
    assert np.abs(to_float(fixed) - x).max() <= 0.501 * fixed.quantum[0]


@pytest.mark.parametrize("level", [0.0, -3.5, 1e300])
def test_a_constant_is_exact(level):
    fixed = to_fixed(np.full((1, 8), level))
    assert not fixed.values.any()
    assert (to_float(fixed) == level).all()


@pytest.mark.parametrize("x", [[-1.7e308, 1.7e308, 0, 1], [0, 5e-324, 0, 0], [1, 1 + 2e-16, 1, 1]])
def test_the_ends_of_the_float_range_stay_in_scale(x):
    fixed = to_fixed([x])
    assert np.abs(fixed.values).max() <= 1 << SAMPLE_BITS
    assert np.isfinite(to_float(fixed)).all()


def test_any_layout_and_type_gives_the_same_integers(rng):
    whole = rng.integers(-32768, 32768, (3, 50), dtype=np.int16)
    expected = to_fixed(whole.astype(float)).values
    frozen = whole.astype(float)
    frozen.flags.writeable = False
    for form in (whole, whole.tolist(), np.asfortranarray(whole, np.float32), whole.astype(">f8"), frozen):
        assert (to_fixed(form).values == expected).all()


@pytest.mark.parametrize(
    ("windows", "cause"),
    [
        ([[1, 2, np.nan, 4]], "NaN"),
        ([[1, 2, -np.inf, 4]], "infinity"),
        ([1, 2, 3, 4], "shaped"),
        ([[1, 2, 3]], "not 3"),
        (np.zeros((1, MAX_WINDOW + 1)), f"to {MAX_WINDOW} samples"),
    ],
)
def test_bad_windows_are_refused_with_the_cause(windows, cause):
    with pytest.raises(InputError, match=cause):
        to_fixed(windows)


def test_a_stream_is_rounded_and_then_saturated():
    assert quantise([9.7, 10.2, 10.3, 1e30, -1e30], quantum=0.5, level=10, bits=4).tolist() == [-1, 0, 1, 16, -16]


@kernel
def _borrowed(tops, bottoms, out):
    for i in range(len(tops)):
        out[0, i], out[1, i] = divide_q20(tops[i], bottoms[i]), isqrt(tops[i] * (bottoms[i] >> 10))


def test_the_borrowed_instructions_give_exact_whole_numbers(rng):
    tops, bottoms = rng.integers(1, 1 << 31, (2, 20_000)) >> rng.integers(0, 31, (2, 20_000))
    tops, bottoms = np.r_[tops, 1, 3, 2**21 - 1], np.r_[bottoms.clip(1), 1 << 21, 1 << 21, (2**21 - 1) << 10]
    out = np.empty((2, len(tops)), np.int64)
    _borrowed(tops, bottoms, out)
    pairs = zip(tops.tolist(), bottoms.tolist(), strict=True)
    assert out.T.tolist() == [[round(Fraction(a << 20, b)), math.isqrt(a * (b >> 10))] for a, b in pairs]
