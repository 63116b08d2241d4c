import sys

import numpy as np
import pytest
from live.rigs import SoundcardRig, filled, joined, until

from pipehark.errors import DeviceError
from pipehark.hardware.live import soundcard


@pytest.fixture
def rig(tmp_path):
    with SoundcardRig(tmp_path) as made:
        yield made


def test_cards_are_listed(rig):
    assert "hydrophone" in dict(soundcard.list_cards())


def test_a_16_bit_cards_full_scale_is_saturation(rig):
    rig.currents_ma[0] = 32 * 32767 / 32768
    rig.table["channels"][0] = {"name": "sound"}
    block = until(rig.open(), lambda block: block.faults)[-1]
    assert block.faults == {0: "the converter is saturated"}
    assert np.isnan(block.samples[-1, 0])


def test_an_overflow_flag_is_a_gap(rig, monkeypatch):
    """ALSA's file plug-in cannot overrun, so the flag is set on a real read."""
    blocks = iter(rig.open())
    seen = until(blocks, filled)
    read, flags = rig.library.InputStream.read, iter([True])
    monkeypatch.setattr(rig.library.InputStream, "read", lambda *args: (read(*args)[0], next(flags, False)))
    seen += until(blocks, lambda block: filled(block) and block.problem)
    assert "overflowed" in seen[-1].problem
    assert len(joined(seen)) < seen[-1].stop


def test_a_rate_that_the_card_lacks_is_refused(rig, monkeypatch):
    def refuse(**_):
        raise rig.library.PortAudioError("Invalid sample rate", -9997)

    monkeypatch.setattr(rig.library, "InputStream", refuse)
    assert "cannot sample at 40000 Hz" in rig.refusal(rate_hz=40_000)


def test_a_missing_portaudio_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "sounddevice", raising=False)
    with pytest.raises(DeviceError, match="apt install libportaudio2"):
        soundcard.list_cards()
