"""Any table as a source: which channels, at what rate."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from pipehark.errors import InputError
from pipehark.hardware.files import rate
from pipehark.hardware.files.columns import is_bookkeeping, pressure_columns
from pipehark.hardware.files.limits import MAX_CHANNELS, MAX_VALUES_IN_MEMORY
from pipehark.hardware.files.numbers import blank_sentinels
from pipehark.hardware.files.steps import find_steps
from pipehark.hardware.files.table import Rows, Table
from pipehark.hardware.files.timeline import Timeline, find_repeats, shares_stamps
from pipehark.hardware.stream import Block, Source, StreamInfo
from pipehark.hardware.units import match_channels, quote_names

_HEAD_ROWS = 20_000
_HEAD_TICKS = 8
_MAX_HEAD_VALUES = 4_000_000
_LARGEST_TIME = 1e20
_MAX_UNTIMED_ROWS = 100  # in one batch; more is another table, not a stray row


class UnknownRateError(InputError):
    """The file does not say how fast it was sampled."""


class TableSource(Source):
    def __init__(
        self, table: Table, channels: Sequence[str] | None, rate_hz: float | None, default_rate_hz: float | None
    ) -> None:
        self._table = table
        columns = _choose_columns(table, channels)
        self._sparse_times: bool | None = None
        self._last_time = np.nan
        self._batches: Iterator[Rows] = map(self._clean, table.read(columns))
        self._head = self._read_head()
        own_hz = self._measure_rate(rate_hz or table.rate_hz, default_rate_hz) if table.time_name else None
        self._timed = own_hz is not None
        if own_hz := own_hz or table.rate_hz:
            rate.check_given_rate(table.name, own_hz, rate_hz)
        elif not rate_hz:
            if table.hides_times or not default_rate_hz:
                raise UnknownRateError(f"{table.name}: {table.time_problem}; give the sample rate with --rate")
            table.notes.append(f"{table.time_problem}; taken to be at the model's {default_rate_hz:g} Hz")
        if table.hides_times:
            table.notes.append(f"{table.time_problem}; gaps cannot be seen")
        info = StreamInfo(
            table.name,
            tuple(table.names[column] for column in columns),
            tuple(table.units[column] for column in columns),
            rate.check_rate(table.name, own_hz or rate_hz or default_rate_hz or 0),
            table.start_utc_s(float(self._head.times[0]) * table.time_scale),
        )
        super().__init__(info)
        self.notes = table.notes

    def _clean(self, rows: Rows) -> Rows:
        tally = self._table.tally
        if len(codes := blank_sentinels(rows.values)):
            tally.add("codes for no reading, left blank", f"the value {codes[0]:g}", len(codes))
        timed = np.abs(rows.times) < _LARGEST_TIME
        if self._sparse_times is None and len(rows):
            self._sparse_times = bool(timed[0] and timed.mean() <= 0.5 and len(rows) > 8)
        if self._sparse_times and len(rows):  # only the first row of each scan is stamped
            latest = np.maximum.accumulate(np.where(timed, np.arange(1, len(rows) + 1), 0))
            times = np.concatenate([[self._last_time], rows.times])[latest]
            self._last_time = times[-1]
            return Rows(rows.values, times, rows.numbers)
        if timed.all():
            return rows
        if len(untimed := rows.numbers[~timed]) > _MAX_UNTIMED_ROWS:
            raise InputError(f"{self._table.name}: from line {untimed[0]}, many rows have no readable time")
        tally.add_rows("rows without a readable time skipped", untimed)
        return rows[timed]

    def _read_head(self) -> Rows:
        parts: list[Rows] = []
        count = ticks = 0
        for rows in self._batches:
            parts.append(rows)
            count, ticks = count + len(rows), ticks + int(np.count_nonzero(np.diff(rows.times)))
            enough = count >= _HEAD_ROWS and ticks >= _HEAD_TICKS if self._table.time_name else count
            if enough or count * rows.values.shape[1] > _MAX_HEAD_VALUES:
                break
        if not count:
            raise InputError("; ".join([f"{self._table.name}: no samples", *self._table.tally.notes()]))
        head = Rows.join(parts)
        intervals = np.diff(head.times)
        if np.count_nonzero(intervals < 0) <= 4 * np.count_nonzero(intervals > 0):
            return head
        for rows in self._batches:
            parts.append(rows)
            if (count := count + len(rows)) * (rows.values.shape[1] + 2) > MAX_VALUES_IN_MEMORY:
                raise InputError(f"{self._table.name}: sorted newest first, and too long to turn round; sort it")
        self._table.notes.append("sorted newest first; read from the end")
        return Rows.join(parts)[::-1]

    def _measure_rate(self, stated_hz: float | None, expected_hz: float | None) -> float | None:
        """The rate that the times show. A stated or expected one settles what they leave open."""
        table, head = self._table, self._head
        times = head.times if shares_stamps(head) else head.times[~find_repeats(head)]
        period = rate.first_period(times)
        if period is None or not 1e-15 < period < _LARGEST_TIME:
            table.time_problem = f"the times in {table.time_name!r} are too few or too coarse to give a rate"
            return None
        period, uncertainty = rate.fit_period(times, period)
        scales = table.time_scales or rate.guess_scales(table.time_name or "", times[0], period)
        hint_hz = stated_hz or expected_hz
        fitting = [scale for scale in scales if hint_hz and rate.agree(1 / (period * scale), hint_hz)]
        if len(table.time_scales) > 1 and not fitting:
            raise InputError(
                f"{table.name}: {table.time_name!r} is ambiguous: hh:mm or mm:ss? Give the rate with --rate"
            )
        table.time_scale = (fitting or scales)[0]
        if len(scales) > 1 and (table.time_scale != 1 or (period > 1.5 and not fitting)):
            table.notes.append(f"{table.time_name!r} states no unit; taken to count in units of {table.time_scale:g} s")
        rate_hz = rate.roundest_rate(1 / (period * table.time_scale), uncertainty)
        span_s = (times[-1] - times[0]) * table.time_scale
        if stated_hz and abs(rate_hz / stated_hz - 1) <= 2 * uncertainty:
            rate_hz = stated_hz
        elif stated_hz and span_s > 0 and not fitting and rate.agree((len(times) - 1) / span_s, stated_hz):
            rate_hz = stated_hz  # the rows came in bursts, and were stamped as they came
        if table.rate_hz and not rate.agree(rate_hz, table.rate_hz):
            raise InputError(f"{table.name}: its header says {table.rate_hz:g} Hz, but its times give {rate_hz:g} Hz")
        self._refuse_uneven(times * table.time_scale, rate.check_rate(table.name, rate_hz))
        return rate_hz

    def _refuse_uneven(self, times_s: np.ndarray, rate_hz: float) -> None:
        if find_steps((times_s - times_s[0]) * rate_hz).uneven:
            low, high = np.percentile(np.diff(times_s), [5, 95])
            raise InputError(
                f"{self._table.name}: uneven sampling: rows are from {low:.3g} to {high:.3g} s apart; "
                "export it at a fixed interval"
            )

    def __iter__(self) -> Iterator[Block]:
        head = self._head
        batches = chain((head[at : at + 2**16] for at in range(0, len(head), 2**16)), self._batches)
        try:
            if self._timed:
                timeline = Timeline(self._table, self._in_seconds(head), self.info.rate_hz)
                yield from timeline.blocks(map(self._in_seconds, batches))
            else:
                start = 0
                for rows in filter(len, batches):
                    yield Block(rows.values, start)
                    start += len(rows)
        finally:
            self.notes += self._table.tally.notes()
            self.close()

    def _in_seconds(self, rows: Rows) -> Rows:
        return Rows(rows.values, rows.times * self._table.time_scale, rows.numbers)

    def close(self) -> None:
        self._table.close()


def _choose_columns(table: Table, channels: Sequence[str] | None) -> list[int]:
    if channels:
        offered = [column for column, name in enumerate(table.names) if name and name != table.time_name]
        found = match_channels(channels, [table.names[each] for each in offered], source=table.name, notes=table.notes)
        columns = [offered[each] for each in found]
    else:
        sensors = [each for each in table.numeric if not is_bookkeeping(table.names[each], table.units[each])]
        columns = pressure_columns(sensors, table.names, table.units) or sensors
        if not columns:
            offer = quote_names([name for name in table.names if name])
            raise InputError(f"{table.name}: no column of sensor values among {offer}")
        names = [table.names[column] for column in columns]
        if len(columns) <= MAX_CHANNELS:
            match_channels(names, names, source=table.name)  # refuses two of one name
        if others := [table.names[column] for column in sensors if column not in columns]:
            table.notes.append(f"took the pressure columns, and left out {quote_names(others)}")
    if len(columns) > MAX_CHANNELS:
        raise InputError(f"{table.name}: {len(columns)} channels, past the limit of {MAX_CHANNELS}; use --channels")
    return columns
