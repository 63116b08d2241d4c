"""A table in lines of text: which column is the time, and what each one's unit and decimal mark are."""

import datetime
from collections.abc import Iterator
from itertools import chain

import numpy as np

from pipehark.errors import InputError
from pipehark.hardware.files.columns import is_bookkeeping, names_time, pressure_columns, time_unit
from pipehark.hardware.files.layout import find_layout, is_value
from pipehark.hardware.files.limits import MAX_HEADER_LINES
from pipehark.hardware.files.numbers import parse_number
from pipehark.hardware.files.preamble import stated_pressure_units, stated_rate_hz
from pipehark.hardware.files.rate import looks_like_time, unit_scales
from pipehark.hardware.files.row_parser import RowParser
from pipehark.hardware.files.stamps import DAY_S, StampReader
from pipehark.hardware.files.table import Rows, Table
from pipehark.hardware.files.text import Batches, Lines
from pipehark.hardware.units import name_key, placeholder_names, quantity, quote_names

_SAMPLE_LINES = MAX_HEADER_LINES + 50
_SENSOR_COLUMNS = ("sensor", "sensor_id", "channel", "tag", "tagname", "tag_name", "variable", "name", "device")


class DelimitedTable(Table):
    def __init__(self, name: str, batches: Batches) -> None:
        super().__init__(name)
        self._batches = batches
        lines: list[str] = []
        unfinished = False
        for batch in batches:
            lines, unfinished = lines + batch.lines, batch.unfinished
            if len(lines) >= _SAMPLE_LINES:
                break
        layout = self._layout = find_layout(lines[:_SAMPLE_LINES], name)
        self._head = Lines(lines[layout.first_row :], layout.first_row + 1, unfinished)
        self.names, self.units = list(layout.names), list(layout.units)
        self._stamps: StampReader | None = None
        self._time_columns: list[int] = []
        self._find_time()
        self.numeric = [
            column for column in range(len(self.names)) if column not in self._time_columns and self._is_sensor(column)
        ]
        if not layout.headings:
            for column, placeholder in zip(self.numeric, placeholder_names(len(self.numeric)), strict=True):
                self.names[column] = placeholder
        self._refuse_stacked_sensors()
        self._read_preamble()

    def _is_sensor(self, column: int) -> bool:
        """A sensor that is out in the first rows must not vanish unremarked, nor a count of rows pass for one."""
        name, kind = self.names[column], self._layout.kinds[column]
        pressure = bool(pressure_columns([column], self.names, self.units))
        if kind == "number":
            return pressure or column > 0 or bool(self.time_name) or not self._rises_evenly(column)
        if kind not in (None, "text") or is_bookkeeping(name, self.units[column]):
            return False
        numbers = sum(map(is_value, self._layout.columns[column][:20]))
        if (pressure and kind is None) or numbers > 0.5 * min(20, len(self._layout.columns[column])):
            return True
        self.notes += [f"no numbers in the first rows of {name[:60]!r}"] * (pressure or kind is None)
        return False

    def _rises_evenly(self, column: int) -> bool:
        values = self._sample(column)
        return looks_like_time(values) or (len(values) > 3 and bool((values[1:] == values[:-1] + 1).all()))

    def _sample(self, column: int) -> np.ndarray:
        return np.array([parse_number(cell) for cell in self._layout.columns[column]], dtype=float)

    def _find_time(self) -> None:
        kinds, names = self._layout.kinds, self.names
        first = {kind: kinds.index(kind) for kind in ("date", "day", "clock", "minutes") if kind in kinds}
        named = [column for column, name in enumerate(names) if names_time(name)]
        counted = [column for column in named if kinds[column] == "number"]
        stated = [column for column in counted if time_unit(names[column], self.units[column])]
        clock = first.get("clock", first.get("minutes"))
        if "date" in first:
            self._use_stamps([first["date"]], "date")
        elif "day" in first and clock is not None and not any("." in c[:6] for c in self._layout.columns[clock]):
            self._use_stamps([first["day"], clock], "date")
        elif clock is not None:
            self._use_stamps([clock], kinds[clock] or "")
        elif counted:
            column = max(counted, key=lambda each: (len(set(self._layout.columns[each])), each in stated))
            self._time_columns, self.time_name = [column], names[column]
            self.time_scales = unit_scales(time_unit(names[column], self.units[column]))
        elif not self._layout.headings and kinds.count("number") > 1 and looks_like_time(self._sample(0)):
            self._time_columns, self.time_name = [0], "column 1"
        elif unread := [column for column in named if kinds[column] == "text"]:
            example = self._layout.columns[unread[0]][0][:60]
            self.time_problem = f"cannot read {names[unread[0]]!r} as a time: {example!r}; write YYYY-MM-DD hh:mm:ss"
            self.hides_times = True

    def _use_stamps(self, columns: list[int], kind: str) -> None:
        self._time_columns, self.time_name = columns, self.names[columns[-1]] or f"column {columns[-1] + 1}"
        self._stamps = StampReader(self.name, kind)
        cells = self._layout.columns[columns[0]]
        hours_or_minutes = kind == "minutes" and all(len(cell) <= 5 and cell.zfill(5) < "24" for cell in cells)
        self.time_scales = (1.0, 60.0) if hours_or_minutes else (1.0,)

    def _refuse_stacked_sensors(self) -> None:
        for column, name in enumerate(self.names):
            cells = self._layout.columns[column] if name_key(name) in _SENSOR_COLUMNS else []
            if 1 < len(sensors := sorted(set(cells))) <= len(cells) / 2:
                raise InputError(
                    f"{self.name}: column {name!r} mixes the rows of {quote_names(sensors)}; "
                    "give each sensor its own column"
                )

    def _read_preamble(self) -> None:
        layout = self._layout
        self.rate_hz = stated_rate_hz(layout.preamble)
        if len(layout.preamble) > bool(self.rate_hz):  # a lone line that gives the rate is no news
            self.notes.append(f"lines above the table: {len(layout.preamble)}")
        units = stated_pressure_units(layout.preamble)
        for column, name in enumerate(self.names):
            if name_key(name) in ("unit", "units"):
                found = stated_pressure_units([" ".join(["unit", *sorted(set(layout.columns[column]))])])
                if len(set(found)) > 1:
                    raise InputError(f"{self.name}: column {name!r} changes from one pressure unit to another")
                units = found or units
        sensors = [column for column in self.numeric if not is_bookkeeping(self.names[column], self.units[column])]
        sensors = pressure_columns(sensors, self.names, self.units) or sensors
        if len(set(units)) > 1 and len(units) != len(sensors):
            raise InputError(f"{self.name}: the header states several pressure units; put each in its column's name")
        for column, unit in zip(sensors, units * len(sensors), strict=False):
            if quantity(self.units[column]) is None:
                self.units[column] = unit

    def read(self, columns: list[int]) -> Iterator[Rows]:
        parser = RowParser(self.name, self._layout, columns, self._time_columns, self._stamps, self.tally)
        return map(parser.parse, chain([self._head], self._batches))

    def start_utc_s(self, first_s: float) -> float | None:
        if self._stamps is None:
            return super().start_utc_s(first_s)
        in_utc = self._stamps.zoned or "utc" in f"{self.time_name} {self.units[self._time_columns[-1]]}".casefold()
        if not in_utc or len(self._stamps.origins) != 1:
            return None
        return (self._stamps.origins[0] - datetime.date(1970, 1, 1)).days * DAY_S + first_s

    def local_days(self) -> list[datetime.date] | None:
        if self._stamps is None:
            return super().local_days()
        return None if self._stamps.zoned else self._stamps.origins

    def close(self) -> None:
        self._batches.close()
