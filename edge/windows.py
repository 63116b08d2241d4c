"""Overlapping windows from a stream, however it is cut into blocks."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


class Windower:
    """Gives each window of `length` samples, `hop` after the last, as soon as its last sample arrives.

    No window spans a gap: a jump in `start` begins afresh, as `reset` does.
    """

    def __init__(self, *, length: int, hop: int) -> None:
        if length < 1 or hop < 1:
            raise ValueError(f"a window needs a length and a hop of at least 1, not {length} and {hop}")
        self.length, self.hop = length, hop
        self.reset()

    def reset(self) -> None:
        """Drop the half-filled window."""
        self._kept = np.empty(0)
        self._due: int | None = None
        self._next_window = 0

    def feed(self, samples: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the finished windows, as a read-only view, and the stream index of each one's last sample.

        Samples shaped (n,) give (windows, length); (n, channels) give (windows, channels, length).
        """
        if start != self._due:
            self._kept, self._next_window = samples[:0], start
        self._due = start + len(samples)
        joined = np.concatenate([self._kept, samples]) if len(self._kept) else samples
        skip = self._next_window - (self._due - len(joined))
        if len(joined) - skip >= self.length:
            windows = sliding_window_view(joined[skip:], self.length, axis=0)[:: self.hop]
        else:
            windows = np.empty((0, *samples.shape[1:], self.length), dtype=samples.dtype)
        last = self._next_window + self.length - 1 + self.hop * np.arange(len(windows))
        self._next_window += self.hop * len(windows)
        self._kept = joined[skip + self.hop * len(windows) :].copy()
        return windows, last
