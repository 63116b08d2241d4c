import numpy as np
import pytest
import soundfile
from scipy.signal import lfilter
from sound.sounds import RATE_HZ, events, sound, write

from pipehark.edge.model_file import model_bytes
from pipehark.errors import InputError
from pipehark.trainer.train import train

TIME_S = np.arange(20 * RATE_HZ) / RATE_HZ


def test_one_leak_is_one_alarm_within_seconds_and_then_clears(gate):
    leak, clear = events(gate, np.r_[sound(15, aperture_mm=0.6, away_m=2, start_s=5), sound(10)])
    assert (leak.event, clear.event) == ("leak", "clear")
    assert 6 < leak.time_s < 9 and clear.time_s > 15
    assert leak.score > leak.threshold and leak.drivers


@pytest.mark.parametrize("block_samples", [333, 1000, 7919])
def test_events_do_not_depend_on_the_blocks(labelled, block_samples):
    samples = sound(9, aperture_mm=2.0, start_s=3)
    assert events(labelled, samples, block_samples) == events(labelled, samples) != []


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda _: sound(20, knocks_s=tuple(np.arange(2, 18, 1.0))), id="a knock each second"),
        pytest.param(lambda x: x + sound(20, aperture_mm=2.0) * (abs(TIME_S - 9) < 0.5), id="a second of hiss"),
        pytest.param(lambda x: x * np.where(TIME_S > 8, 0.2, 1), id="quieter"),
        pytest.param(lambda x: lfilter([0.2], [1, -0.8], x), id="muffled"),
        pytest.param(lambda x: x * 2, id="twice the gain"),
        pytest.param(lambda x: x + 0.3, id="an offset"),
        pytest.param(lambda x: x + 0.02 * np.sin(2 * np.pi * 1234 * TIME_S), id="a whine"),
    ],
)
def test_what_is_no_leak_raises_nothing(gate, change):
    assert events(gate, change(sound(20))) == []


def test_a_leak_that_only_makes_the_same_sound_much_louder_alarms(gate):
    assert [event.event for event in events(gate, sound(20) * np.where(TIME_S > 8, 4, 1))] == ["leak"]


def test_a_pump_that_ran_in_training_is_normal_and_hides_no_leak(tmp_path, rng):
    def pump(count):
        return lfilter([0.003], [1, -0.9], rng.standard_normal(count))

    model = train([write(tmp_path / "a.wav", sound(60, seed=0) + pump(60 * RATE_HZ) * np.tile(TIME_S > 12, 3))])
    assert events(model, sound(20) + pump(len(TIME_S)) * (TIME_S > 5)) == []
    assert [event.event for event in events(model, sound(10, aperture_mm=1.0))] == ["leak"]


def test_a_stereo_file_is_heard_on_its_live_channel(tmp_path, cli, rng):
    def stereo(name, samples):
        return write(tmp_path / name, np.column_stack([1e-6 * rng.standard_normal(len(samples)), samples]))

    assert cli("train", stereo("a.wav", sound(20, seed=0)), "-o", tmp_path / "m.phk")[0] == 0
    status, out, _ = cli("detect", tmp_path / "m.phk", stereo("b.wav", sound(6, aperture_mm=1.0)), "--json")
    assert status == 0 and out.count('"event"') == out.count('"event":"leak"') == 1


@pytest.mark.parametrize("samples", [sound(3), np.zeros(30 * RATE_HZ)], ids=["short", "silent"])
def test_too_little_sound_is_refused_by_name(tmp_path, samples):
    with pytest.raises(InputError, match=r"a\.wav.*(too little|never changes|constant|same)"):
        train([write(tmp_path / "a.wav", samples)])


def test_the_test_beds_four_leaks_alarm_and_its_held_out_sound_does_not(data, tmp_path):
    recordings = {path.stem: soundfile.read(path)[0] for path in (data / "leaktestbed").glob("*.wav")}
    quiet = recordings.pop("no-leak")
    seen, rest = np.split(quiet, [len(quiet) * 6 // 10])
    model = train([write(tmp_path / "seen.wav", seen, 8000)])
    assert len(model_bytes(model)) < 64_000 and len(recordings) == 4
    assert events(model, rest) == []
    for samples in recordings.values():
        assert [(event.event, event.time_s < 8) for event in events(model, samples)] == [("leak", True)]
