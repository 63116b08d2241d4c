"""Models as each format version wrote them, from simulated recordings. Never regenerate these: add new ones."""

from pathlib import Path

import plant
import pytest
from sound import sounds

from pipehark.edge.model_file import FORMAT_VERSION, load_model

STORED = Path(__file__).with_name("stored")
VERSIONS = range(1, FORMAT_VERSION + 1)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", ["pressure", "pressure-paper"])
def test_a_stored_pressure_model_still_finds_a_leak(name, version):
    model = load_model(STORED / f"{name}-{version}.phk")
    alarms = [
        event for event in plant.events(model, plant.leak(1200, 0.1, line=plant.TWO_ENDED)) if event.event == "leak"
    ]
    assert 40 < alarms[-1].time_s < 70


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", ["sound", "sound-paper"])
def test_a_stored_sound_model_still_names_a_leak(name, version):
    found = sounds.events(load_model(STORED / f"{name}-{version}.phk"), sounds.sound(16, aperture_mm=2.0, start_s=8))
    assert [(event.event, event.label) for event in found] == [("leak", "large")]
