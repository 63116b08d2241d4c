"""The recent past of a stream."""

import numpy as np


class Tape:
    """Rows numbered from the stream's start, of which the last block and `keep` before it stay."""

    def __init__(self, first_rows: np.ndarray, keep: int) -> None:
        self.rows, self.first, self._keep = first_rows, 0, keep

    @property
    def stop(self) -> int:
        return self.first + len(self.rows)

    def append(self, rows: np.ndarray) -> None:
        dropped = max(0, len(self.rows) - self._keep)
        self.first += dropped
        self.rows = np.concatenate([self.rows[dropped:], rows])

    def between(self, first: int, stop: int) -> np.ndarray:
        if first < self.first:
            raise IndexError(f"row {first} has left the tape")
        return self.rows[first - self.first : stop - self.first]
