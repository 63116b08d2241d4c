"""The shape of each sensor's last few beats: has it stepped from one level to another?"""

from typing import NamedTuple

import numpy as np

from pipehark.edge.dsp.fixed import Floats, Int64s
from pipehark.edge.pressure.front import PhysicsFront
from pipehark.edge.pressure.ledger import Ledger

SHAPE_BEATS = 10
_BEFORE_BEATS = 4


class StepShape(NamedTuple):
    """All shaped (channels, stops).

    `change` is from the first beats to the last, and `spreads` is the same against quiet times. `size` is from the
    lowest beat to the highest. `settled` means level, then a change, then no more of it. `began` is the sign of a
    change that set in a few beats ago, or 0.
    """

    change: Floats
    spreads: Floats
    size: Floats
    settled: np.ndarray
    began: np.ndarray


def step_shape(ledger: Ledger, front: PhysicsFront, stops: Int64s) -> StepShape:
    beat = front.timing.beat
    beats = ledger.levels(stops, [(back * beat, beat) for back in range(SHAPE_BEATS)])  # the newest first
    before = beats[:, -_BEFORE_BEATS:]
    change = beats[:, 0] - before.mean(axis=1)
    # Wander makes slow changes wider than fast ones, and these windows lie several beats apart.
    scales = np.array(front.timing.scales)
    spread = front.spread[:, (scales >= min(beat // 2 + 1, scales[-1])) & (scales <= 4 * beat)].max(axis=1)[:, None]
    level_before = np.ptp(before, axis=1) < np.abs(change) / 8 + 4 * spread
    stopped = (beats[:, 0] - beats[:, 2]) * np.sign(change) < np.abs(change) / 8
    early = beats[:, :3].mean(axis=1) - beats[:, 5:8].mean(axis=1)
    began = (np.abs(early) > 4 * spread) & (np.ptp(beats[:, 5:8], axis=1) < np.abs(early) / 8 + 4 * spread)
    return StepShape(change, change / spread, np.ptp(beats, axis=1), level_before & stopped, np.sign(early) * began)
