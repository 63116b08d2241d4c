from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from pipehark.errors import InputError


def table(stamps, name="time"):
    return f"{name};p\n" + "".join(f"{stamp};{row % 997}.5\n" for row, stamp in enumerate(stamps))


def seconds(times, decimals=4):
    return table((f"{time:.{decimals}f}" for time in times), "time_s")


def moments(start, count=200, step_s=1.0):
    return [start + timedelta(seconds=row * step_s) for row in range(count)]


def without(times, gaps):
    """Times with samples lost at each (row after the gap, how many)."""
    keep = np.ones(len(times), bool)
    for row, lost in gaps:
        keep[np.flatnonzero(keep)[row : row + lost]] = False
    return np.asarray(times)[keep]


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S+05:30",
        "%Y/%m/%d %H:%M:%S,%f", "%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%y %H:%M:%S", "%d/%m/%y %H:%M:%S",
        "%d-%b-%Y %H:%M:%S", "%b %d, %Y %I:%M:%S %p", "%a, %d %B %Y %H:%M:%S GMT", "%Y%m%dT%H%M%S",
        "%Y%m%d%H%M%S",
        "%Y-%m-%d_%H-%M-%S", "%H:%M:%S", "%I:%M:%S %p", "%M:%S.0", "%d/%m/%Y;%H:%M:%S",
    ],
)  # fmt: skip
def test_spellings_across_midnight(read_text, form):
    stamps = [moment.strftime(form) for moment in without(moments(datetime(2024, 3, 5, 23, 59)), [(100, 7)])]
    got = read_text(table(stamps, "date;time" if ";" in form else "time"))
    assert (got.info.rate_hz, got.gaps, len(got.samples)) == (1, [(100, 7)], 193)


@pytest.mark.parametrize(
    ("name", "first", "step"),
    [
        ("timestamp", 1.7e9, 0.1), ("timestamp", 1.7e12, 100), ("time", 1.7e18, 1e8), ("time_ms", 0, 100),
        ("Time (min)", 0, 1 / 600), ("t", 45_000, 0.1), ("time", 45_356.5, 0.1 / 86_400), ("millis", 5000, 100),
    ],
)  # fmt: skip
def test_numeric_times(read_text, name, first, step):
    got = read_text(table((first + step * np.arange(300)).tolist(), name))
    assert (got.info.rate_hz, got.gaps) == (10, [])
    assert got.info.start_utc_s == (pytest.approx(1.7e9) if first > 1e9 else None)


def test_the_expected_rate_settles_an_unstated_time_unit(read_text):
    assert read_text(table(range(0, 500, 10)), default_rate_hz=100).info.rate_hz == 100
    assert "states no unit" in read_text(table(range(0, 500, 10))).notes


def test_the_start_is_known_only_with_a_zone(read_text):
    stamps = [moment.isoformat() for moment in moments(datetime(2024, 3, 5, 14))]
    assert read_text(table(stamps)).info.start_utc_s is None
    start_s = read_text(table(stamp + "+02:00" for stamp in stamps)).info.start_utc_s
    assert start_s == datetime(2024, 3, 5, 12, tzinfo=UTC).timestamp()


def test_ambiguous_stamps_are_named(read_text):
    days = [f"{date} 10:00:{second:02}" for date in ("01/02/2024", "05/03/2024") for second in range(30)]
    with pytest.raises(InputError, match="05/03/2024 is ambiguous"):
        read_text(table(days))
    minutes = [f"14:{minute:02}" for minute in range(30)]
    with pytest.raises(InputError, match="hh:mm or mm:ss"):
        read_text(table(minutes))
    assert read_text(table(minutes), rate_hz=1 / 60).info.rate_hz == pytest.approx(1 / 60)


@pytest.mark.parametrize("change", [datetime(2024, 3, 31, 1, tzinfo=UTC), datetime(2024, 10, 27, 1, tzinfo=UTC)])
@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M:%S%z", "%d.%m.%Y %H:%M:%S %Z"])
@pytest.mark.parametrize("step_s", [0.25, 1, 60, 900])
def test_daylight_saving_is_no_gap(read_text, change, form, step_s):
    times = without(moments(change - timedelta(seconds=100 * step_s), 400, step_s), [(300, 8)])
    got = read_text(table(moment.astimezone(ZoneInfo("Europe/Berlin")).strftime(form) for moment in times))
    assert got.info.rate_hz == pytest.approx(1 / step_s)
    assert [lost for _, lost in got.gaps] == [8]
    assert len(got.samples) == 392


def test_daylight_saving_in_serial_dates_but_not_in_elapsed_time(read_text):
    clock_s = np.r_[7100:7200, 10_800:10_900]
    assert read_text(table((45_382 + clock_s / 86_400).tolist())).gaps == []
    assert read_text(seconds(clock_s)).gaps == [(100, 3600)]
    assert read_text(seconds(np.arange(4000) % 3600)).gaps == [(3600, 1)]


def test_an_hour_lost_on_another_night_is_a_gap(read_text):
    times = without(moments(datetime(2024, 1, 9, 1, 58), 4000), [(120, 3600)])
    assert read_text(table(times)).gaps == [(120, 3600)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("jitter", [0, 0.1, 0.3, 0.45])
def test_jitter_neither_invents_nor_hides_gaps(read_text, jitter, seed):
    gaps = [(1000, 1), (9000, 3), (21_000, 500), (29_000, 1)]
    times = without(np.arange(32_000) + np.random.default_rng(seed).uniform(-jitter, jitter, 32_000), gaps)
    got = read_text(seconds(times / 100))
    assert got.info.rate_hz == 100
    assert [lost for _, lost in got.gaps] == [lost for _, lost in gaps]
    np.testing.assert_allclose([row for row, _ in got.gaps], [row for row, _ in gaps], atol=2)


@pytest.mark.parametrize(
    ("rate_hz", "decimals"),
    [(60, 2), (250, 2), (80, 2), (90, 2), (128, 2), (1000, 2), (1024, 3), (30, 2), (10, 0), (100, 0)],
)
@pytest.mark.parametrize("gaps", [[], [(2503, 4)], [(1507, 777)]])
def test_rounded_stamps(read_text, rate_hz, decimals, gaps):
    # With no gap, stamps also fall on ties, which round either way; then no gap could be sized to one sample.
    times = without((0.3372 if gaps else 0.337) + np.arange(6000) / rate_hz, gaps)
    got = read_text(seconds(times, decimals))
    assert got.info.rate_hz == rate_hz
    assert len(got.samples) == len(times)
    assert [lost for _, lost in got.gaps] == [lost for _, lost in gaps]
    per_stamp = max(1, rate_hz / 10**decimals)
    np.testing.assert_allclose([row for row, _ in got.gaps], [row for row, _ in gaps], atol=per_stamp + 1)


def test_stamps_that_a_spreadsheet_cut_to_minutes(read_text):
    times = moments(datetime(2024, 3, 15, 14, 0, 41), 6000, 0.1)
    got = read_text(table(moment.strftime("%m/%d/%Y %H:%M") for moment in times))
    assert (got.info.rate_hz, got.gaps, len(got.samples)) == (10, [], 6000)


def test_drift_under_coarse_stamps_is_no_gap(read_text):
    got = read_text(seconds(np.arange(40_000) * 1.000_2 / 200, 0))
    assert (got.info.rate_hz, got.gaps) == (pytest.approx(200, rel=3e-4), [])


def test_a_clock_drifting_across_a_rounding_edge_is_no_gap(read_text, rng):
    got = read_text(seconds(0.3 + np.arange(20_000) * 1.000_05 + rng.normal(0, 0.05, 20_000), 0))
    assert (got.info.rate_hz, got.gaps) == (pytest.approx(1, rel=1e-4), [])


def test_a_short_jittered_file_keeps_its_rate_and_its_gap(read_text, rng):
    got = read_text(seconds(without(np.arange(100) + rng.normal(0, 0.07, 100), [(30, 2)]) / 5))
    assert (got.info.rate_hz, got.gaps) == (5, [(30, 2)])


def test_rows_stamped_as_they_arrived(read_text, rng):
    arrivals = np.ceil(np.arange(1, 9000) / 10) / 10 + np.repeat(rng.exponential(0.002, 900), 10)[:8999]
    got = read_text(seconds(arrivals + np.tile(np.cumsum(rng.uniform(0, 2e-4, 10)), 900)[:8999], 6))
    assert (got.info.rate_hz, got.gaps) == (100, [])


def test_a_stall_that_catches_up_is_no_gap(read_text):
    times = np.arange(3000) / 100
    times[1000:1200] = times[1200]
    got = read_text(seconds(times))
    assert (got.info.rate_hz, got.gaps, len(got.samples)) == (100, [], 3000)


def test_many_close_gaps_are_each_found(read_text, rng):
    kept = np.flatnonzero(rng.random(40_000) > 0.05)
    got = read_text(seconds(kept / 100, 2))
    assert got.info.rate_hz == 100
    assert got.gaps == [(row + 1, lost) for row, lost in enumerate(np.diff(kept) - 1) if lost]


@pytest.mark.parametrize("wrong_s", [0, 9.99, 10.01, 1e6])
def test_one_wrong_stamp_changes_nothing(read_text, wrong_s):
    times = np.arange(2000) / 100
    times[1000] = wrong_s
    got = read_text(seconds(times))
    assert (got.info.rate_hz, got.gaps, len(got.samples)) == (100, [], 2000)


def test_a_clock_correction_is_no_gap_and_a_restart_is_one(read_text):
    times = np.arange(2000) / 100
    corrected = read_text(seconds(times - 0.3 * (times > 12)))
    assert (corrected.gaps, len(corrected.samples)) == ([], 2000)
    restarted = read_text(seconds(times % 12))
    assert (restarted.gaps, len(restarted.samples)) == ([(1200, 1)], 2000)
    assert "restarts of the clock" in restarted.notes


@pytest.mark.parametrize("later_hz", [5, 8, 20, 100])
@pytest.mark.parametrize("rows", [600, 30_000])
def test_a_change_of_rate_is_named(read_text, later_hz, rows):
    times = np.r_[np.arange(rows) / 10, rows / 10 + np.arange(400) / later_hz]
    with pytest.raises(InputError, match="uneven sampling"):
        read_text(seconds(times))


def test_logging_on_change_is_named(read_text, rng):
    with pytest.raises(InputError, match="uneven sampling"):
        read_text(seconds(np.cumsum(rng.exponential(1, 3000))))


def test_a_loop_that_sleeps_unevenly_gets_its_mean_rate(read_text, rng):
    got = read_text(seconds(np.cumsum(0.1 + rng.uniform(0, 0.04, 3000))))
    assert got.info.rate_hz == pytest.approx(1 / 0.12, rel=0.01)
    assert got.gaps == []


def test_an_odd_rate_is_kept_exactly(read_text):
    assert read_text(seconds(np.arange(2000) * 31 / 51_200, 9)).info.rate_hz == pytest.approx(51_200 / 31, rel=1e-7)


def test_a_stamp_on_the_first_row_of_each_scan(read_text):
    got = read_text(table(f"14:00:{row // 10:02}" if row % 10 == 0 else "" for row in range(500)))
    assert (got.info.rate_hz, got.gaps, len(got.samples)) == (10, [], 500)
