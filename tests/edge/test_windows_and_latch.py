from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipehark.edge.latch import Latch, LatchRule
from pipehark.edge.windows import Windower

cuts = st.lists(st.integers(0, 80), max_size=10).map(lambda inner: list(pairwise([0, *sorted(inner), 80])))


@given(st.integers(1, 30), st.integers(1, 40), cuts)
def test_windows_do_not_depend_on_blocks(length, hop, blocks):
    samples = np.arange(160.0).reshape(80, 2)
    windower = Windower(length=length, hop=hop)
    windows, last = zip(*(windower.feed(samples[a:b], 1000 + a) for a, b in blocks), strict=True)
    firsts = range(0, 81 - length, hop)
    np.testing.assert_array_equal(np.concatenate(windows), [samples[i : i + length].T for i in firsts])
    assert np.concatenate(last).tolist() == [1000 + i + length - 1 for i in firsts]
    assert all(np.all((1000 + a <= ends) & (ends < 1000 + b)) for ends, (a, b) in zip(last, blocks, strict=True))


def test_no_window_spans_a_gap_or_a_reset():
    windower = Windower(length=4, hop=4)
    windower.feed(np.zeros(3), 0)
    windows, last = windower.feed(np.ones(7), 5)
    assert (windows.tolist(), last.tolist()) == ([[1, 1, 1, 1]], [8])
    windower.reset()
    assert windower.feed(np.ones(3), 12)[0].shape == (0, 4)


def test_the_callers_buffer_may_be_reused():
    windower, buffer = Windower(length=4, hop=1), np.zeros(2)
    windower.feed(buffer, 0)
    buffer[:] = 1
    assert windower.feed(buffer, 2)[0].tolist() == [[0, 0, 1, 1]]


@given(st.lists(st.booleans(), min_size=80, max_size=80), st.integers(1, 4), st.integers(0, 3), st.integers(1, 6), cuts)
def test_latch_matches_a_plain_loop(high, need, spare, clear_after, blocks):
    expected, leaking, calm = [], False, 0
    for i in range(80):
        calm = 0 if sum(high[max(0, i + 1 - need - spare) : i + 1]) >= need else calm + 1
        if calm == (clear_after if leaking else 0):
            leaking = not leaking
            expected.append((i, leaking))
    latch = Latch(LatchRule(need=need, of=need + spare, clear_after=clear_after), 1.0)
    scores = 1.0 + np.array(high)
    assert [(a + i, state) for a, b in blocks for i, state in latch.feed(scores[a:b])] == expected


def test_a_gap_keeps_the_alarm_and_restarts_its_clearing():
    latch = Latch(LatchRule(clear_after=3), 1.0)
    assert latch.feed(np.array([2.0, 0, 0])) == [(0, True)]
    latch.restart()
    assert latch.feed(np.zeros(3)) == [(2, False)]


def test_nan_is_not_normal():
    assert Latch(LatchRule(), 1.0).feed(np.array([0, np.nan])) == [(1, True)]


def test_a_rule_that_cannot_raise_is_refused():
    with pytest.raises(ValueError, match="never raise"):
        LatchRule(need=3, of=2)
