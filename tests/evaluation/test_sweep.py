"""Thresholds that share one detector must give what a detector of their own would."""

import numpy as np
import plant
import pytest
from msgspec.structs import replace
from sound.sounds import RATE_HZ, sound

from pipehark.edge.detector import Detector
from pipehark.hardware.recording import Recording
from pipehark.hardware.stream import Block, StreamInfo
from pipehark.trainer.evaluation.sweep import events_at, swept_detector
from pipehark.trainer.options import TrainOptions
from pipehark.trainer.train import train_on


def pressure(recipe):
    model = plant.model() if recipe == "default" else plant.fit(plant.operations(), recipe=recipe)
    return model, np.vstack([plant.operations(seed=1, duration_s=300), plant.leak(duration_s=150), plant.steady()])


def hydrophone():
    quiet = Recording(StreamInfo("quiet", ("a",), (None,), RATE_HZ), [(0, sound(40, seed=0)[:, None])])
    samples = np.concatenate([sound(20), sound(8, aperture_mm=1.0), sound(10, seed=1)])
    return train_on([quiet], "hydrophone", TrainOptions()), samples[:, None]


@pytest.mark.parametrize("kind", ["default", "paper", "sound"])
def test_each_threshold_gives_its_own_detectors_events(kind):
    model, samples = hydrophone() if kind == "sound" else pressure(kind)
    step = len(samples) // 40
    samples[9 * step : 10 * step, 0] = np.nan
    blocks = [Block(samples[at : at + step], at) for at in range(0, len(samples), step) if at != 4 * step]

    def run(detector):
        return [event for block in blocks for event in detector.feed(block)] + detector.finish()

    def gist(events):
        return sorted((event.time_s, event.event, event.onset_s, event.position_m) for event in events)

    thresholds = {f"times {factor}": model.threshold * factor for factor in (0.15, 0.7, 5, 1e6)}
    swept = run(swept_detector(model, thresholds, lambda _trace: None))
    alone = {name: gist(run(Detector(replace(model, threshold=value)))) for name, value in thresholds.items()}
    assert {name: gist(events_at(name, swept)) for name in thresholds} == alone
    assert events_at(None, swept) == run(Detector(model)) and len(set(map(tuple, alone.values()))) > 1
