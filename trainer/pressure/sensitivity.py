"""The smallest change that a model can see, measured on its own quiet recordings."""

import numpy as np

from pipehark.edge.model import Model
from pipehark.edge.pressure.evidence import Evidence
from pipehark.edge.pressure.front import PhysicsFront
from pipehark.hardware.recording import true_runs
from pipehark.hardware.units import conversion
from pipehark.trainer.pressure.episodes import Study

_TRIALS = 8
_BEFORE_BEATS, _AFTER_BEATS = 14, 8
_STEP = 2**0.25
_LARGEST_SPREADS = 4096


def smallest_fall(study: Study, model: Model, front: PhysicsFront) -> float | None:
    """The least lasting fall, on all sensors at once over one beat, that every trial finds; in the first one's unit."""
    timing = front.timing
    length = (_BEFORE_BEATS + _AFTER_BEATS) * timing.beat
    quiet = [
        ticks[first : first + length]
        for index, ticks in enumerate(study.ticks)
        for begin, end in true_runs(study.quiet(index))
        for first in range(begin, end - length + 1, length)
    ]
    if not quiet or model.novelty is None:
        return None
    novelty = model.novelty
    trials = [quiet[index] for index in np.unique(np.linspace(0, len(quiet) - 1, _TRIALS).astype(int))]
    gains = [(conversion(model.units[0], unit) or (1, 0))[0] if model.units[0] and unit else 1 for unit in model.units]
    ramp = np.clip(np.arange(length) / timing.beat - _BEFORE_BEATS, 0, 1)[:, None] * gains / timing.quantum

    def found(ticks: np.ndarray, fall: float) -> bool:
        features = Evidence(front).feed(ticks - np.rint(fall * ramp).astype(np.int64)).features
        return bool(novelty.score(features).max(initial=0) > model.threshold)

    least = float((front.spread.min(axis=1) * timing.quantum / gains).min())
    for fall in least * _STEP ** np.arange(np.log(_LARGEST_SPREADS) / np.log(_STEP)):
        if all(found(ticks, fall) for ticks in trials):
            return float(fall)
    return None
