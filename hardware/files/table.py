"""What every reader of columns gives: CSV, spreadsheets, .lvm, TDMS and .npy."""

import datetime
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pipehark.hardware.stream import Floats


@dataclass(frozen=True)
class Rows:
    """Rows as the file has them. `numbers` are their lines, for messages; `times` is NaN where there is none."""

    values: Floats
    times: Floats
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, which: slice | np.ndarray) -> "Rows":
        return Rows(self.values[which], self.times[which], self.numbers[which])

    @staticmethod
    def join(parts: list["Rows"]) -> "Rows":
        return Rows(*(np.concatenate([getattr(part, key) for part in parts]) for key in ("values", "times", "numbers")))


class Tally:
    """Things that may happen on every line, told once each with a count and the first case."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._firsts: dict[str, str] = {}

    def add(self, what: str, first: str, count: int = 1) -> None:
        self._counts[what] += count
        self._firsts.setdefault(what, first)

    def add_rows(self, what: str, numbers: np.ndarray) -> None:
        if len(numbers):
            self.add(what, f"line {numbers[0]}", len(numbers))

    def notes(self) -> list[str]:
        return [
            f"{what}: {count} ({'first at ' * (count > 1)}{self._firsts[what]})" for what, count in self._counts.items()
        ]


class Table(ABC):
    """Named columns, of which `numeric` could be channels. `time_name` is None if rows carry no time.

    `time_scales` are the seconds that one unit of time may be, likeliest first; empty if nothing says.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.names: list[str] = []
        self.units: list[str | None] = []
        self.numeric: list[int] = []
        self.time_name: str | None = None
        self.time_scales: tuple[float, ...] = ()
        self.time_scale = 1.0  # the one chosen
        self.time_problem = "no time column"
        self.hides_times = False  # it has times that we cannot read, so no rate may be assumed
        self.rate_hz: float | None = None
        self.notes: list[str] = []
        self.tally = Tally()

    @abstractmethod
    def read(self, columns: list[int]) -> Iterator[Rows]: ...

    def start_utc_s(self, first_s: float) -> float | None:
        """When the first row was taken, if the file says so in a known zone."""
        return first_s if 1e9 < first_s < 2.5e9 else None

    def local_days(self) -> list[datetime.date] | None:
        """If times are local wall-clock times, the dates that time 0 may be on; else None."""
        return [datetime.date(1899, 12, 30)] if self.time_scale == 86_400 else None

    @abstractmethod
    def close(self) -> None: ...
