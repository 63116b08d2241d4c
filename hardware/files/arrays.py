"""Tables whose columns are arrays on disk: NumPy's .npy, and the base of TDMS."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pipehark.errors import InputError
from pipehark.hardware.files.columns import names_time, time_unit
from pipehark.hardware.files.guard import library_errors
from pipehark.hardware.files.limits import MAX_COLUMNS
from pipehark.hardware.files.rate import looks_like_time, unit_scales
from pipehark.hardware.files.table import Rows, Table
from pipehark.hardware.stream import Floats
from pipehark.hardware.units import placeholder_names, split_name, standard_unit

_BATCH_VALUES = 1 << 18


class ArrayTable(Table):
    """Each column has `dtype`, a length, and slices."""

    kind = "file"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.arrays: list[Any] = []
        self.time_column: int | None = None

    def add(self, heading: str, array: Any, unit: str | None = None) -> None:
        if len(self.arrays) >= MAX_COLUMNS:
            raise InputError(f"{self.name}: has more than the limit of {MAX_COLUMNS} columns")
        name, named_unit = split_name(heading)
        unit, kind = standard_unit(unit) or named_unit, array.dtype.kind
        if kind not in "fiumM":
            return
        if self.time_column is None and (kind in "mM" or names_time(name)):
            self.time_column, self.time_name = len(self.arrays), name
            self.time_scales = (1.0,) if kind in "mM" else unit_scales(time_unit(name, unit))
        elif kind in "fiu":
            self.numeric.append(len(self.arrays))
        self.names.append(name)
        self.units.append(unit)
        self.arrays.append(array)

    def read(self, columns: list[int]) -> Iterator[Rows]:
        timed = [] if self.time_column is None else [self.time_column]
        lengths = [len(self.arrays[column]) for column in columns + timed]
        if min(lengths) < max(lengths):
            self.notes.append(f"channels end at different samples, {min(lengths)} to {max(lengths)}; the rest is blank")
        length, size = lengths[-1] if timed else max(lengths), max(1024, _BATCH_VALUES // len(columns))
        for start in range(0, max(lengths), size):
            numbers = np.arange(start, min(start + size, max(length, *lengths)))
            values = np.column_stack([self._floats(column, numbers) for column in columns])
            yield Rows(values, self.times(numbers), numbers + 1)

    def times(self, rows: np.ndarray) -> Floats:
        return np.zeros(len(rows)) if self.time_column is None else self._floats(self.time_column, rows)

    def _floats(self, column: int, rows: np.ndarray) -> Floats:
        floats = np.full(len(rows), np.nan)
        with library_errors(self.name, self.kind), np.errstate(invalid="ignore", over="ignore"):
            part = self.arrays[column][int(rows[0]) : int(rows[-1]) + 1]
            if part.dtype.kind in "mM":
                part = (part - np.zeros((), part.dtype)) / np.timedelta64(1, "s")
            floats[: len(part)] = part
        return floats

    def close(self) -> None:
        self.arrays = []


class NpyTable(ArrayTable):
    kind = ".npy file"

    def __init__(self, path: Path, name: str) -> None:
        super().__init__(name)
        with library_errors(name, self.kind):
            array = np.load(path, mmap_mode="r", allow_pickle=False)
        if array.dtype.names and array.ndim == 1:
            for field in array.dtype.names:
                if array[field].ndim == 1:
                    self.add(field, array[field])
            return
        if array.ndim not in (1, 2) or array.dtype.kind not in "fiu" or not array.size:
            raise InputError(f"{name}: holds {array.dtype} of shape {array.shape}, not real (samples, channels)")
        columns = array.reshape(len(array), -1).T
        if len(columns) > len(array):
            columns = columns.T
            self.notes.append(f"shape {array.shape} taken as (channels, samples)")
        with np.errstate(invalid="ignore", over="ignore"):
            timed = len(columns) > 1 and looks_like_time(columns[0, :1000].astype(float))
        if timed:
            self.add("time", columns[0])
            columns = columns[1:]
        for heading, column in zip(placeholder_names(min(len(columns), MAX_COLUMNS + 1)), columns, strict=False):
            self.add(heading, column)
