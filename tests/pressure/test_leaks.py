"""The default recipe on simulated lines whose answers are known."""

import tracemalloc

import msgspec
import plant
import pytest
from plant import PIPE, RATE_HZ, THREE, TWO_ENDED, events, kinds, leak, model, record, steady

from pipehark.edge.detector import Detector
from pipehark.hardware.stream import Block
from pipehark.trainer.simulation.pipe import Leak, Move, Run


@pytest.mark.parametrize("line", [PIPE, THREE, TWO_ENDED], ids=["two", "three", "offtake"])
@pytest.mark.parametrize("position_m", [700, 1300, 1900])
def test_a_leak_is_one_alarm_in_the_right_place(line, position_m):
    found = events(model(line), leak(position_m, line=line))
    assert [event.event for event in found] == ["leak", "leak_update"]
    assert 40 < found[0].time_s < 47
    assert found[0].onset_s == pytest.approx(40 + min(abs(position_m - at) for at in line.sensors_m) / 1200, abs=0.15)
    assert abs(found[1].position_m - position_m) < min(48, 2 * found[1].position_uncertainty_m + 10)


def test_an_alarm_says_why_and_is_plain_json():
    alarm = events(model(), leak())[0]
    assert alarm.score > alarm.threshold == pytest.approx(model().threshold, abs=1e-3)
    assert alarm.mode == 0
    assert "shortfall" in alarm.drivers[0].feature
    assert msgspec.json.decode(msgspec.json.encode(alarm), type=type(alarm)) == alarm


@pytest.mark.parametrize("line", [PIPE, THREE, TWO_ENDED], ids=["two", "three", "offtake"])
def test_other_operations_at_another_flow_are_quiet(line):
    assert events(model(line), plant.operations(line, seed=1, duration_s=1500)) == []


def test_a_small_leak_is_found():
    assert kinds(events(model(), leak(1000, 0.004))) == ["leak"]


@pytest.mark.parametrize("to", [0.9, 1.1])
def test_a_leak_during_a_valve_move_is_found_and_gets_no_false_position(to):
    found = events(model(), leak(900, 0.06, moves=(Move("valve", to, 36, 6),)))
    assert [(event.event, event.position_m) for event in found] == [("leak", None)]


def test_a_standing_leak_is_never_learned_cleared_or_raised_again():
    moves = tuple(Move("valve", to, 120 * (i + 1), 3) for i, to in enumerate([0.9, 1.1, 0.97, 0.85, 1.0, 0.96]))
    assert kinds(events(model(), leak(900, 0.08, duration_s=900, moves=moves))) == ["leak"]


def test_a_second_leak_is_a_second_alarm():
    holes = tuple(Leak(position_m=at, fraction=0.03, onset_s=when) for at, when in ((700, 40), (1600, 140)))
    alarms = [event for event in events(model(), record(Run(duration_s=180, leaks=holes))) if event.event == "leak"]
    assert [event.position_m for event in alarms] == pytest.approx([700, 1600], abs=48)


def opened_and_closed(*times_s, duration_s):
    """A leak that opens at the first time, closes at the next by the same change in reverse, and so on."""
    change = plant.pressures_kpa(
        PIPE, Run(duration_s=duration_s, leaks=(Leak(position_m=900, fraction=0.03, onset_s=0),))
    )
    samples = steady(duration_s)
    for turn, time_s in enumerate(times_s):
        samples[time_s * 50 :] += (-1) ** turn * (change - change[0])[: -time_s * 50]
    return samples


def test_a_leak_that_stops_is_cleared():
    found = events(model(), opened_and_closed(40, 120, duration_s=200))
    assert kinds(found) == ["leak", "clear"]
    assert 120 < found[-1].time_s < 145


@pytest.mark.parametrize("again_s", [155, 165, 180, 240])
def test_a_leak_soon_after_a_repair_is_found(again_s):
    assert kinds(events(model(), opened_and_closed(40, 120, again_s, duration_s=300))) == ["leak", "clear", "leak"]


@pytest.mark.parametrize("opening_s", [10, 30, 60, 150])
@pytest.mark.parametrize("line", [PIPE, TWO_ENDED], ids=["two", "offtake"])
def test_a_leak_that_opens_slowly_is_one_alarm(opening_s, line):
    run = Run(duration_s=500, leaks=(Leak(position_m=900, fraction=0.03, onset_s=100, opening_s=opening_s),))
    assert kinds(events(model(line), record(run, line))) == ["leak"]


def test_spikes_are_no_leak(rng):
    samples = steady(300)
    samples[rng.choice(len(samples), 40)] -= rng.uniform(4, 50, (40, 1))
    assert events(model(), samples) == events(plant.steady_model(), samples) == []


def test_a_dip_that_passes_is_no_leak():
    samples = steady()
    samples[2000:2030] -= 10
    assert events(plant.steady_model(), samples) == []


def test_arrival_times_excuse_a_valve_that_training_never_saw():
    opened = record(Run(duration_s=120, moves=(Move("valve", 1.15, 40, 1.5),)))
    assert events(plant.steady_model(), opened) == []
    assert kinds(events(plant.steady_model(), leak())) == ["leak"]


@pytest.mark.parametrize("per_kpa", [1000, 0.01, 0.001], ids=["Pa", "bar", "MPa"])
def test_the_unit_changes_nothing(per_kpa):
    other = plant.fit(plant.operations() * per_kpa, unit=None, positions_m=PIPE.sensors_m, wave_speed_m_s=1200)
    ours, theirs = events(model(), leak(1000, 0.006)), events(other, leak(1000, 0.006) * per_kpa)
    assert kinds(ours) == ["leak"]
    assert [(e.event, e.time_s) for e in theirs] == [(e.event, e.time_s) for e in ours]
    assert theirs[0].score == pytest.approx(ours[0].score, rel=0.02)


def test_memory_does_not_grow_with_running_time():
    detector, samples, sizes = Detector(model()), plant.operations(), []
    step = round(10 * RATE_HZ)
    tracemalloc.start()
    for start in range(0, len(samples) - step, step):
        detector.feed(Block(samples[start : start + step], start))
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(sizes[200:]) < max(sizes[50:100]) + 50_000
