import itertools
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipehark.hardware.live.frames import SYNC, FrameParser, encode_frame
from pipehark.hardware.live.lines import LineParser

cuts = st.lists(st.integers(0, 600), max_size=20)


def feed(parser, data, at=()):
    edges = [0, *sorted(at), len(data) + 600]
    return [reading for low, high in itertools.pairwise(edges) for reading in parser.feed(data[low:high])]


def rows(readings):
    return [row for reading in readings for row in reading.values.tolist()]


def lines(positions=(0, 1), **options):
    parser = LineParser(positions, **options)
    parser.start_line()
    return parser


def frame(counter):
    return encode_frame(np.full((5, 2), [counter, 0x5AA5], "<i2"), counter)


def test_the_frame_is_laid_out_as_documented():
    header = bytes.fromhex("a55a 01 02 0100 07000000")
    body = header + zlib.crc32(header).to_bytes(4, "little")[:2] + bytes.fromhex("0100 feff")
    assert encode_frame(np.array([[1, -2]], "<i2"), 7) == body + zlib.crc32(body).to_bytes(4, "little")


@given(st.sampled_from(["<i2", "<i4", "<f4"]), st.integers(1, 8), cuts)
def test_frames_come_back_however_the_bytes_are_cut(dtype, channels, at):
    values = np.arange(-12 * channels, 12 * channels).reshape(-1, channels).astype(dtype)
    data = b"".join(encode_frame(values[first : first + 6], first) for first in range(0, 24, 6))
    readings = feed(FrameParser([channels - 1, 0]), data, at)
    assert [(reading.counter, reading.problem) for reading in readings] == [(first, None) for first in range(0, 24, 6)]
    assert rows(readings) == values[:, [-1, 0]].tolist()


def test_any_flipped_bit_costs_that_frame_alone_and_delays_no_other():
    for bit in range(8 * len(frame(5))):
        damaged = bytearray(frame(5))
        damaged[bit // 8] ^= 1 << bit % 8
        readings = feed(FrameParser([0]), frame(0) + damaged + frame(10))
        assert [reading.counter for reading in readings] == [0, None, 10]


@given(st.lists(st.binary(max_size=30) | st.just(SYNC) | st.just(frame(99)[:-9]), min_size=8, max_size=8), cuts)
def test_frames_are_found_among_noise_and_cut_frames(noise, at):
    data = b"".join(junk + frame(index) for index, junk in enumerate(noise))
    found = [reading.counter for reading in feed(FrameParser([0]), data, at) if len(reading.values)]
    assert found == list(range(8))


def test_frames_with_too_few_channels_are_named():
    (reading,) = feed(FrameParser([2]), frame(0))
    assert "hold 2 channel(s), but the config needs 3" in reading.problem


@pytest.mark.parametrize(
    "line",
    [
        b"1.5,-20\n",
        b"1.5, -20\r\n",
        b"1.5\t-20\r",
        b"  1.5   -2e1 \n",
        b"1,5;-20,0\n",
        b"+1.50,-20.,\n",
        b"# hi\n\n1.5;-20\n",
    ],
)
def test_usual_spellings_of_a_line(line):
    readings = feed(lines(), line)
    assert rows(readings) == [[1.5, -20]]
    assert not any(reading.lost for reading in readings)


@pytest.mark.parametrize("line", [b"1.5", b"1,2,3", b"1,,2", b"1_0,2", b"1.5.2,3", b"ets Jun 8", b"\xff1,2", b","])
def test_a_line_that_is_no_sample_counts_as_lost(line):
    (reading,) = feed(lines(), line + b"\n")
    assert (reading.lost, len(reading.values)) == (1, 0)
    assert reading.problem


def test_what_a_board_prints_for_no_number_is_nan():
    assert np.isnan(rows(feed(lines(), b"nan,ovf\n"))).all()


def test_half_a_line_is_never_a_value():
    parser = LineParser([0])
    assert rows(parser.feed(b"3.4\n123.4\n12")) == [[123.4]]
    assert rows(parser.feed(b"3.5\n12")) == [[123.5]]
    parser.start_line()
    assert rows(parser.feed(b"123.6\n")) == [[123.6]]


def test_columns_are_chosen_after_the_counter():
    (reading,) = feed(lines([1], columns=3, counter=True), b"41,1,2,3\n")
    assert (reading.counter, reading.values.tolist()) == (41, [[2]])


def test_an_endless_line_is_not_kept_and_its_end_is_no_value():
    parser = lines([0])
    for _ in range(100):
        assert parser.feed(b"1" * 50_000)[-1].problem
    assert len(parser._pending) < 5000
    assert rows(parser.feed(b"1\n2\n")) == [[2]]


@given(
    st.lists(st.sampled_from([b"1", b"2.5", b",", b";", b" ", b"\n", b"\r", b"e", b"-", b"#", b"\0", b"7,8\n"])), cuts
)
def test_lines_do_not_depend_on_how_the_bytes_are_cut(pieces, at):
    data = b"".join(pieces)
    whole, cut = feed(lines(), data), feed(lines(), data, at)
    assert [(r.values.tolist(), r.lost) for r in whole] == [(r.values.tolist(), r.lost) for r in cut]
