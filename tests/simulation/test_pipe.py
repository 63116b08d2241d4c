import csv
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq

from pipehark.trainer.simulation.pipe import Leak, Line, Move, Pump, Run
from pipehark.trainer.simulation.pipe_noise import SensorNoise, Sensors
from pipehark.trainer.simulation.pipe_runs import LINES, random_operations
from pipehark.trainer.simulation.pipe_solver import pressures_kpa, solve

SMOOTH = Line(diameter_m=0.5, flow_m3_s=0.05, sensors_m=(500, 1000, 2000))  # friction takes 0.2% of the head
STEADY_PUMP = replace(SMOOTH, pump=Pump(ripple_share=0), sensors_m=(0, 2000))


def read_table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_sudden_closure_gives_the_joukowsky_rise_and_period():
    pressure = pressures_kpa(SMOOTH, Run(duration_s=12, moves=(Move("valve", 0, 1, 0.01),)))
    rise = (pressure - pressure[0])[:, 2] / (1000 * SMOOTH.flow_m3_s / SMOOTH.area_m2)
    assert rise[102] == pytest.approx(1, rel=1e-3)
    assert np.flatnonzero(np.diff(rise > 0.5)).tolist() == [100, 500, 900]


@pytest.mark.parametrize("rate_hz", [10, 100, 1000])
def test_a_leak_reaches_each_sensor_on_time_and_at_its_size(rate_hz):
    leak = Leak(position_m=800, fraction=0.02, onset_s=1, opening_s=0)
    pressure = pressures_kpa(replace(SMOOTH, rate_hz=rate_hz), Run(duration_s=3, leaks=(leak,)))
    drop = (pressure[0] - pressure) / (1000 * 0.02 * SMOOTH.flow_m3_s / SMOOTH.area_m2 / 2)
    assert np.argmax(drop > 0.5, axis=0) / rate_hz == pytest.approx([1.3, 1.2, 2.2], abs=1.01 / rate_hz)
    assert drop[round(1.6 * rate_hz), :2] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("speed", [0, 0.9])
def test_a_run_starts_steady(speed):
    line = replace(LINES["long"], pump=Pump(ripple_share=0))
    assert np.ptp(pressures_kpa(line, Run(duration_s=30, pump_speed=speed)), axis=0).max() < 1e-6


def test_the_pump_follows_its_curve():
    shut = pressures_kpa(STEADY_PUMP, Run(duration_s=400, moves=(Move("valve", 0.01, 1, 200),)))
    assert shut[[0, -1], 0] / 9.81 == pytest.approx([130, 26 + 1.25 * 104], rel=1e-3)
    stopped = pressures_kpa(STEADY_PUMP, Run(duration_s=200, moves=(Move("pump", 0, 1, 20),)))
    assert stopped[-1] == pytest.approx(pressures_kpa(STEADY_PUMP, Run(duration_s=1, pump_speed=0))[0], rel=1e-3)


def test_ripple_follows_the_shaft():
    pressure = pressures_kpa(LINES["pumped-short"], Run(duration_s=50, pump_speed=0.9))[:, 0]
    assert np.argmax(np.abs(np.fft.rfft(pressure - pressure.mean()))) / 50 == pytest.approx(0.9 * 24.2, abs=0.02)


def test_hours_of_operations_stream_in_small_blocks_and_keep_the_line_full(rng):
    line = LINES["pumped-long"]
    run = random_operations(line, 3 * 3600, rng, every_s=60)
    assert {move.control for move in run.moves} == {"valve", "offtake", "pump"}
    assert any(move.to == 0 for move in run.moves)
    sizes, lowest = zip(*((len(block), block.min()) for block in solve(line, run)), strict=True)
    assert sum(sizes) == 3 * 3600 * 50 and max(sizes) <= 1 << 16 and min(lowest) > 0


def test_noise_has_the_asked_sizes_whatever_the_blocks():
    def read(noise, blocks):
        sensors = Sensors(noise, channels=2, rate_hz=10, rng=np.random.default_rng(0))
        return np.concatenate([sensors.read(block) for block in np.array_split(np.zeros((300_000, 2)), blocks)])

    everything = SensorNoise(drift=0.1, spikes_per_minute=1)
    np.testing.assert_allclose(read(everything, 1), read(everything, 7))
    assert read(SensorNoise(white=0, drift=0.1), 1).std() == pytest.approx(0.1, rel=0.1)
    spikes = np.abs(read(SensorNoise(white=0, spikes_per_minute=1), 1)[:, 0])
    assert np.count_nonzero(spikes) == pytest.approx(500, rel=0.15)
    assert 4 <= spikes[spikes > 0].min() < spikes.max() <= 12


@pytest.mark.parametrize("name", ["short", "long"])
def test_agrees_with_tsnet(data, name):
    theirs = np.load(data / f"simulated/{name}-line.npz")["pressure_kpa"]
    errors = []
    for row, expected in zip(read_table(data / f"simulated/{name}-line.csv"), theirs, strict=True):
        if row["kind"] == "steady":
            continue
        value = {key: float(text) for key, text in list(row.items())[3:] if text}
        run = Run(duration_s=len(expected) / LINES[name].rate_hz, flow_m3_s=value["flow_lps"] / 1000)
        if "move" in value:
            control = "offtake" if row["kind"] == "offtake" else "valve"
            run = replace(
                run, moves=(Move(control, 1 + value["move"], value["move_onset_s"], value["move_duration_s"]),)
            )
        if "leak_fraction" in value:
            leak = Leak(**{key.removeprefix("leak_"): value[key] for key in value if key.startswith("leak_")})
            run = replace(run, leaks=(leak,))

        # The runs do not state their friction, so it is read from their first sample.
        def excess_loss(roughness_m, run=run, loss=expected[0, 0] - expected[0, 1]):
            first = pressures_kpa(replace(LINES[name], roughness_m=roughness_m), replace(run, duration_s=0.02))[0]
            return first[0] - first[1] - loss

        ours = pressures_kpa(replace(LINES[name], roughness_m=brentq(excess_loss, 0, 6e-5, xtol=1e-8)), run)
        change = expected - expected[0]
        errors.append(np.abs(ours - ours[0] - change).max() / np.abs(change).max())
    print(f"{name}: {len(errors)} runs, median {np.median(errors):.2%}, worst {max(errors):.2%} of the peak change")
    assert np.median(errors) < 0.01 and max(errors) < 0.05


def test_simulate_writes_training_runs_and_the_truth(cli, tmp_path):
    status, out, _ = cli("simulate", "-o", tmp_path, "--rate", 10, "--positions", "100,900,1900", "--noise", 0)
    assert status == 0 and "--positions 100,900,1900 --wave-speed 1000" in out
    assert len(list((tmp_path / "train").iterdir())) == 6
    leaks = read_table(tmp_path / "leaks.csv")
    assert {leak["size"] for leak in leaks} == {"small", "medium", "large", "masked"}
    leak = next(leak for leak in leaks if leak["size"] == "large")
    table = np.loadtxt(tmp_path / leak["file"], delimiter=",", skiprows=1)
    arrivals_s = table[np.argmax(table[:, 1:] < table[0, 1:] - 0.01, axis=0), 0]
    due_s = float(leak["onset_s"]) + np.abs(np.array([100, 900, 1900]) - float(leak["position_m"])) / 1000
    assert arrivals_s == pytest.approx(due_s, abs=0.12)


def test_simulate_writes_a_benchmark_line(cli, tmp_path):
    assert cli("simulate", "-o", tmp_path, "--benchmark", "--line", "pumped-long", "--rate", 5)[0] == 0
    runs, line = read_table(tmp_path / "line.csv"), np.load(tmp_path / "line.npz")
    assert line["pressure_kpa"].shape == (len(runs), 1200, 2) and line["sensor_position_m"].tolist() == [380, 6840]
    assert {run["kind"] for run in runs if run["split"] == "train"} == {
        *("steady", "valve", "offtake", "pump", "pump-start", "pump-stop")
    }
    assert all(bool(run["leak_onset_s"]) == (run["kind"] in ("small", "medium", "large", "masked")) for run in runs)


def test_the_seed_decides_the_recording(cli, tmp_path):
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        assert cli("simulate", "-o", tmp_path / name, "--hours", 0.01, "--seed", seed)[0] == 0
    a, b, c = ((tmp_path / name / "normal.csv").read_text() for name in "abc")
    assert a == b != c and a.count("\n") == 3601


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--flow", 50], "friction"),
        (["--positions", "100,5000"], "must lie on"),
        (["--positions", "900,100"], "in order"),
        (["--offtake", 1000], "outside the sensors"),
        (["--rate", 0], "rate_hz"),
        (["--rate", 1e6], "to simulate"),
        (["--rate", 1e-4], "rate_hz"),
        (["--hours", 0], "--hours"),
        (["--sensor", "hydrophone", "--pump"], "--pump is for pressure"),
    ],
)
def test_an_impossible_line_is_refused_before_writing(cli, tmp_path, words, cause):
    status, _, error = cli("simulate", "-o", tmp_path / "new", *words)
    assert status == 2 and cause in error and not (tmp_path / "new").exists()


def test_a_used_folder_is_left_alone(cli, tmp_path):
    (tmp_path / "leaks.csv").write_text("mine")
    status, _, error = cli("simulate", "-o", tmp_path)
    assert status == 2 and "not empty" in error and (tmp_path / "leaks.csv").read_text() == "mine"
