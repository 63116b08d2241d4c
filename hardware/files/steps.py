"""Tell lost samples from jitter and rounding, going by the timestamps alone.

A row's lag is its time, in periods, less its row number. Jitter moves the lag and brings it back; lost samples
raise it for good. So a running median of the lag drops the first and keeps the second, however close the gaps are.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pipehark.hardware.recording import true_runs
from pipehark.hardware.stream import Floats

REACH = 32  # ticks each side of the median
_STEADY = 0.25  # periods


@dataclass(frozen=True)
class Steps:
    """The clock jumps for good by `sizes` periods just before `rows`. `lag` is the smoothed lag at the `ticks`."""

    rows: np.ndarray
    sizes: Floats
    ticks: np.ndarray
    lag: Floats


def find_steps(periods: Floats) -> Steps:
    """`periods` are the rows' times, in sample periods."""
    intervals = np.diff(periods)
    lag = periods - np.arange(len(periods))
    if not (np.abs(intervals - 1) > _STEADY).any():
        return Steps(np.empty(0, int), np.empty(0), np.arange(len(periods)), lag)
    # Where rows share a rounded stamp, or arrive in a burst, only the first says anything about the time.
    ticks = np.flatnonzero(np.abs(intervals) >= 0.5) + 1
    coarse = len(ticks) < 0.75 * len(intervals)
    if not coarse:
        ticks = np.concatenate([[0], ticks])
    if len(ticks) < 2:
        return Steps(np.empty(0, int), np.empty(0), ticks, lag[ticks])
    lag = lag[ticks]
    excess = np.diff(lag)
    smooth = _running_median(lag, np.abs(excess) > _STEADY)
    spread = float(np.subtract(*np.percentile(lag - smooth, [90, 10])))
    least = np.full(len(excess), max(0.5, 0.6 * spread))
    least[:REACH] = least[-REACH:] = least[0] + 1.5 * spread  # the median has less to go on near the ends
    rises = np.diff(smooth)
    sizes = np.where((np.abs(rises) > least) & (np.abs(excess) > 0.5), rises, 0.0)
    if spread > 0.1 and _is_jitter(excess):
        _add_blurred_steps(sizes, lag, least)
    if coarse:
        # Logging that resumes within a tick shows the rest of its gap at the next one.
        resumed = np.flatnonzero((sizes[:-1] > np.median(np.diff(ticks))) & (sizes[1:] > 0))
        resumed = resumed[sizes[resumed + 1] <= np.median(np.diff(ticks))]
        sizes[resumed] += sizes[resumed + 1]
        sizes[resumed + 1] = 0
    found = np.flatnonzero(sizes)
    return Steps(ticks[found + 1], sizes[found], ticks, smooth)


def _running_median(lag: Floats, moves: np.ndarray) -> Floats:
    """Worked out only within reach of a move, since elsewhere it changes nothing that matters."""
    near = np.flatnonzero(np.convolve(moves, np.ones(2 * REACH))[REACH - 1 : REACH + len(moves)])
    windows = sliding_window_view(np.pad(lag, REACH, mode="edge"), 2 * REACH + 1)
    smooth = lag.copy()
    for rows in np.split(near, range(4096, len(near), 4096)):
        smooth[rows] = np.sort(windows[rows], axis=1)[:, REACH]
    return smooth


def _is_jitter(excess: Floats) -> bool:
    """Jitter pays back a long interval with a short one. A loop that sleeps for uneven times does not."""
    bound = np.percentile(np.abs(excess), 95)
    moves = np.clip(excess, -bound, bound)
    moves -= moves.mean()
    return bool(moves[1:] @ moves[:-1] < -0.2 * (moves @ moves))


def _add_blurred_steps(sizes: Floats, lag: Floats, least: Floats) -> None:
    """Jitter blurs a small step over many ticks, so compare the levels well before and well after each."""
    rest = lag - np.concatenate([[0], np.cumsum(sizes)])
    if len(rest) <= 4 * REACH + 2:
        return
    level = _running_median(rest, np.ones(len(sizes), bool))
    change = level[3 * REACH + 1 : -REACH] - level[REACH : -3 * REACH - 1]
    change -= np.median(change)
    for start, stop in true_runs(change > 0.1 + least[len(least) // 2]):
        if stop - start < REACH // 2:
            continue
        around = slice(start + 2 * REACH - REACH // 2, stop + 2 * REACH + REACH // 2)
        # The step is where the lag, summed about its mean, turns from falling to rising.
        turn = np.argmin(np.cumsum(rest[around] - rest[around].mean()))
        at = np.argmax(sizes[around]) if sizes[around].max() > 0 else turn
        sizes[around.start + at] += np.percentile(change[start:stop], 75)
