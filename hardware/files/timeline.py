"""Rows with times in, evenly spaced blocks out: repeats dropped, clock changes undone, lost samples left as gaps."""

import datetime
from collections.abc import Iterable, Iterator

import numpy as np

from pipehark.errors import InputError
from pipehark.hardware.files.stamps import DAY_S
from pipehark.hardware.files.steps import REACH, find_steps
from pipehark.hardware.files.table import Rows, Table
from pipehark.hardware.stream import Block, Floats

_HOUR_S = 3600.0
_CORRECTION_S = 2.0  # a clock set back by less than this was corrected; by more, the logger may have restarted
_LONGEST_S = 100 * 365 * 86_400.0
_MAX_WAITING_ROWS = 1 << 17
_REMEMBERED_ROWS = 1 << 14
_RATE_CHANGE = 0.07


def shares_stamps(rows: Rows) -> bool:
    """Whether stamps are too coarse to tell samples apart, so that a row like the last is no repeat."""
    same_time = np.diff(rows.times) == 0
    if not same_time.any():
        return False
    same_values = ~(np.abs(np.diff(rows.values, axis=0)) > 0).any(axis=1)
    if same_values.mean() > 0.9:
        return bool(same_time.mean() > 0.1)
    return bool((same_time & ~same_values).sum() > max(1, 0.005 * len(rows)))


def find_repeats(rows: Rows) -> np.ndarray:
    """Rows with the time and the values of an earlier one, as overlapping exports leave."""
    latest = np.maximum.accumulate(rows.times)
    behind = np.flatnonzero(rows.times[1:] <= latest[:-1]) + 1
    earlier = np.searchsorted(latest, rows.times[behind])
    mine, theirs = rows.values[behind], rows.values[earlier]
    same = ((mine == theirs) | (np.isnan(mine) & np.isnan(theirs))).all(axis=1)
    repeats = np.zeros(len(rows), bool)
    repeats[behind[same & (rows.times[earlier] == rows.times[behind])]] = True
    return repeats


class Timeline:
    """`head` is the first rows, in seconds; they show how fine the stamps are."""

    def __init__(self, table: Table, head: Rows, rate_hz: float) -> None:
        self._table, self._tally, self._rate_hz = table, table.tally, rate_hz
        self._coarse = shares_stamps(head)
        intervals = np.diff(head.times if self._coarse else head.times[~find_repeats(head)])
        moves = intervals[intervals >= 0.5 / rate_hz]
        self._tick_s = float(np.clip(np.median(moves) * rate_hz if len(moves) else 1, 1, _MAX_WAITING_ROWS)) / rate_hz
        self._margin = int(min(4 * REACH * self._tick_s * rate_hz, _MAX_WAITING_ROWS))
        self._recent = head[:0]
        self._shift_s = 0.0
        self._due = 0

    def blocks(self, batches: Iterable[Rows]) -> Iterator[Block]:
        """A row is given out once enough rows follow it to show whether its clock's jump lasts."""
        kept, done = self._recent, 0
        for batch in batches:
            before_s = (self._recent.times[-1:] if len(self._recent) else batch.times)[:1]
            kept = Rows.join([kept, self._undo_daylight_saving(self._drop_repeats(batch), before_s)])
            if (stop := len(kept) - self._margin) >= done + self._margin:
                yield from self._give(kept, done, stop)
                kept, done = kept[stop - self._margin :], self._margin
        if len(kept) > done:
            yield from self._give(kept, done, len(kept))

    def _drop_repeats(self, batch: Rows) -> Rows:
        known = len(self._recent)
        rows = Rows.join([self._recent, batch])
        if not self._coarse and (np.diff(rows.times) <= 0).any():
            repeats = find_repeats(rows)[known:]
            self._tally.add_rows("repeated rows skipped", batch.numbers[repeats])
            rows = Rows.join([self._recent, batch[~repeats]])
        self._recent = rows[-_REMEMBERED_ROWS:]
        return rows[known:]

    def _undo_daylight_saving(self, rows: Rows, before_s: Floats) -> Rows:
        times = rows.times - self._shift_s
        steps_s = np.diff(rows.times, prepend=before_s) - self._tick_s
        slack_s = min(self._tick_s, _HOUR_S / 4)
        for row in np.flatnonzero(np.abs(np.abs(steps_s) - _HOUR_S) < 0.9 * slack_s):
            if self._clocks_change(rows.times[row] + slack_s, 2.5 * slack_s, forward=steps_s[row] > 0):
                step_s = np.copysign(_HOUR_S, steps_s[row])
                times[row:] -= step_s
                self._shift_s += step_s
                self._tally.add_rows("daylight-saving steps undone", rows.numbers[row : row + 1])
        return Rows(rows.values, times, rows.numbers)

    def _clocks_change(self, time_s: float, within_s: float, *, forward: bool) -> bool:
        """Whether daylight saving could have set a local clock just before this time."""
        origins = self._table.local_days()
        if origins is None or time_s % _HOUR_S > within_s or 5 * _HOUR_S < time_s % DAY_S < 23 * _HOUR_S:
            return False
        days = (origin.toordinal() + int(time_s // DAY_S) for origin in origins)
        dates = [datetime.date.fromordinal(day) for day in days if 0 < day <= datetime.date.max.toordinal()]
        # An hour forward may be an outage, unless it falls in a weekend night of either hemisphere's spring.
        return not forward or any(date.month in (3, 4, 9, 10) and date.weekday() >= 4 for date in dates)

    def _give(self, rows: Rows, start: int, stop: int) -> Iterator[Block]:
        periods = (rows.times - rows.times[0]) * self._rate_hz
        self._check_rate(rows)
        steps = find_steps(periods)
        backward = np.flatnonzero(np.diff(periods[max(start - 1, 0) : stop]) < 0) + max(start, 1)
        self._tally.add_rows("times that go backwards", rows.numbers[backward])
        problem = None
        for row, size in zip(steps.rows.tolist(), steps.sizes.tolist(), strict=True):
            if not start <= row < stop:
                continue
            # These rows are the next call's past, where this step must not be found again.
            rows.times[max(0, stop - self._margin) : row] += size / self._rate_hz
            if -max(_CORRECTION_S, 3 * self._tick_s) * self._rate_hz < size < 0:
                self._tally.add_rows("small clock corrections ignored", rows.numbers[row : row + 1])
                continue
            if 0 < size < 1.5 and self._tick_s * self._rate_hz > 1.9:
                self._tally.add_rows("shared stamps one row short, taken as clock drift", rows.numbers[row : row + 1])
                continue
            if row > start:
                yield self._block(rows.values[start:row], problem)
            start, problem = row, None
            if size < 0:
                problem = f"the clock went back {-size / self._rate_hz:.6g} s at line {rows.numbers[row]}"
                self._tally.add_rows("restarts of the clock, each taken as a gap", rows.numbers[row : row + 1])
            self._due += max(1, round(size))
            if self._due > _LONGEST_S * self._rate_hz:
                raise InputError(f"{self._table.name}: line {rows.numbers[row]}: the time jumps by over a century")
        yield self._block(rows.values[start:stop], problem)

    def _block(self, values: Floats, problem: str | None) -> Block:
        block = Block(values, self._due, problem=problem)
        self._due = block.stop
        return block

    def _check_rate(self, rows: Rows) -> None:
        """Refuse a lasting change of rate, which would stretch time or cut the rows into useless scraps."""
        size = max(48, round(20 * self._tick_s * self._rate_hz))
        intervals = np.diff(rows.times)[: (len(rows) - 1) // size * size].reshape(-1, size)
        pace = np.abs(intervals.sum(axis=1)) * self._rate_hz / size
        off = np.abs(pace - 1) > _RATE_CHANGE
        if not (off[1:] & off[:-1]).any():
            return
        if self._tick_s * self._rate_hz > 1.9:
            off &= (pace < 1 - 2 * _RATE_CHANGE) & (intervals.min(axis=1) > -self._tick_s)
        else:
            # A gap leaves the quartiles alone, and rows that catch up after a stall all but share a time.
            low, high = np.percentile(intervals, [25, 75], axis=1) * self._rate_hz
            allowed = _RATE_CHANGE + (high - low) / 2
            off &= (np.abs(pace - 1) > allowed) & (low - allowed < pace) & (pace < high + allowed)
            off &= (np.abs((low + high) / 2 - 1) > allowed) & (high > 0.04)
        if len(lasting := np.flatnonzero(off[1:] & off[:-1])):
            raise InputError(
                f"{self._table.name}: uneven sampling: near line {rows.numbers[lasting[0] * size]} the rate is "
                f"{self._rate_hz / max(pace[lasting[0] + 1], 1e-9):.3g} Hz, and elsewhere {self._rate_hz:g} Hz; "
                "split the file there, or export it at one rate"
            )
