"""The denoiser of the default recipe, as a stream."""

import numpy as np

from pipehark.edge.dsp.fixed import Floats, Int64s, quantise
from pipehark.edge.dsp.ticks import TICK_BITS, decimate, despike
from pipehark.edge.pressure.front import Timing
from pipehark.edge.pressure.tape import Tape

KEPT_BEATS = 24


class Ticker:
    """Turns samples into ticks. `samples` keeps the despiked ones, for timing a front more finely than a tick."""

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._raw = np.empty((0, len(timing.level)), np.int32)
        self.samples = Tape(self._raw, (KEPT_BEATS * timing.beat + 2) * timing.tick_samples)
        self._made = 0

    def feed(self, samples: Floats) -> Int64s:
        timing = self._timing
        raw = np.concatenate([self._raw, quantise(samples, quantum=timing.quantum, level=timing.level, bits=TICK_BITS)])
        self._raw = raw[-2 * timing.spike_reach :]
        self.samples.append(despike(raw, timing.spike, timing.spike_reach))
        ticks = decimate(self.samples.between(self._made * timing.tick_samples, self.samples.stop), timing.tick_samples)
        self._made += len(ticks)
        return ticks

    def samples_fed(self, ticks: np.ndarray | int) -> np.ndarray:
        """How many samples it takes to make so many ticks."""
        return (np.asarray(ticks) + 1) * self._timing.tick_samples - 1 + 2 * self._timing.spike_reach
