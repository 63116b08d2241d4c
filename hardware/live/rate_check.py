"""Noticing that samples arrive at another rate than the stated one."""

import statistics
from collections import deque

TOLERANCE = 0.02  # a ceramic resonator is within 0.5%; a sketch paced by delay() is off by more
CLEAR_TOLERANCE = 0.015
SPANS = 3
LOOK_S = 1.0
REST_S = 1.5


class RateCheck:
    """Compares a sample count with the monotonic clock. `fault` says so for as long as they disagree.

    Buffers only ever delay samples, so each look keeps its least delayed arrival. A stall is one slow span and then a
    fast one; a wrong rate is off in the same direction span after span.
    """

    def __init__(self, rate_hz: float) -> None:
        self.fault: str | None = None
        self._rate_hz = rate_hz
        self._ratios: deque[float] = deque(maxlen=SPANS)
        self.restart()

    def restart(self) -> None:
        """Forget the arrivals so far, but not the verdict."""
        self._ratios.clear()
        self._mark: tuple[float, int] | None = None
        self._look: list[tuple[float, int]] = []

    def arrive(self, now_s: float, count: int) -> None:
        if self._look and now_s >= self._look[0][0] + LOOK_S:
            self._judge(*min(self._look, key=lambda arrival: arrival[0] - arrival[1] / self._rate_hz))
            self._look = []
        if self._mark is None or now_s >= self._mark[0] + REST_S:
            self._look.append((now_s, count))

    def _judge(self, time_s: float, count: int) -> None:
        if self._mark:
            self._ratios.append((count - self._mark[1]) / (time_s - self._mark[0]) / self._rate_hz)
        self._mark = time_s, count
        if len(self._ratios) < SPANS:
            return
        ratio = statistics.median(self._ratios)
        if min(self._ratios) > 1 + TOLERANCE or max(self._ratios) < 1 - TOLERANCE:
            measured = f"{float(f'{ratio * self._rate_hz:.3g}'):g}"
            self.fault = self.fault or f"wrong rate: samples arrive at about {measured} Hz, not {self._rate_hz:g} Hz"
        elif abs(ratio - 1) < CLEAR_TOLERANCE:
            self.fault = None
