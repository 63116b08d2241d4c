import re
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from live.rigs import CabledRig, FramesRig, filled, indices, joined, until

from pipehark.errors import DeviceError
from pipehark.hardware.live import ports, source
from pipehark.hardware.live.frames import FrameParser, encode_frame

ARDUINO = """
#include <cstdint>
#include <cstdio>
#include <cstring>
enum { A0, A1 };
struct { void begin(long) {} void write(const uint8_t *p, size_t n) { fwrite(p, 1, n, stdout); } } Serial;
uint32_t micros() { static uint32_t now; return now += 7; }
int analogRead(int pin) { return 500 + pin; }
%s
int main() { setup(); for (int i = 0; i < 3; i++) loop(); }
"""


@pytest.fixture
def rig(tmp_path):
    with CabledRig(tmp_path) as made:
        made.table = {"kind": "serial", "port": "port", "rate_hz": 100, "channels": [{"name": "p"}]}
        yield made


def test_boot_text_is_skipped_and_a_garbled_line_is_a_gap(rig):
    blocks = iter(rig.open())
    rig.cable.send(b"\xfe\0ets Jun  8 2016\r\nrst:0x1 (POWERON_RESET)\r\n1\r\n2\r\n\xf3\r\n4\r\n")
    seen = until(blocks, lambda block: block.stop == 4)
    assert (indices(seen).tolist(), joined(seen)[:, 0].tolist()) == ([0, 1, 3], [1, 2, 4])
    assert "not numbers" in seen[-1].problem


def test_a_board_that_is_still_starting_is_no_problem(rig):
    blocks = iter(rig.open())
    rig.cable.send(b"\nbooting\n")
    assert [next(blocks).problem for _ in range(4)] == [None] * 4


def test_silence_is_a_gap_and_the_half_line_before_it_is_dropped(rig):
    blocks = iter(rig.open())
    rig.cable.send(b"\n101.5\n10")
    seen = until(blocks, lambda block: "silent" in (block.problem or ""))
    rig.cable.send(b"102.5\n")
    seen += until(blocks, filled)
    assert joined(seen)[:, 0].tolist() == [101.5, 102.5]
    assert seen[-1].start >= 45


@pytest.mark.parametrize("format", ["text", "frames"])
def test_the_wrong_baud_is_suggested_when_only_noise_arrives(rig, format, monkeypatch):
    monkeypatch.setattr(source, "START_S", 0)
    blocks = iter(rig.open(format=format))
    rig.cable.send(b"\xf8\x80\n\x00\x78\xe0\n")
    assert "`baud`" in until(blocks, lambda block: block.problem)[-1].problem


def test_a_frames_end_codes_are_saturation(rig):
    blocks = iter(rig.open(format="frames"))
    rig.cable.send(encode_frame(np.array([[32767], [32766], [-32768]], "<i2"), 0))
    block = until(blocks, filled)[-1]
    np.testing.assert_array_equal(block.samples[:, 0], [np.nan, 32766, np.nan])
    assert block.faults == {0: "the converter is saturated"}


def test_a_second_reader_is_refused_rather_than_given_half_the_bytes(rig):
    rig.open()
    assert "another program has the port" in rig.refusal()


def test_each_error_of_a_hung_up_port_is_a_disconnection(rig):
    port = ports.open_port(str(rig.cable.link), timeout=0)
    rig.unplug()
    for call in (port.read, port.reset_input_buffer, lambda: port.in_waiting):
        with pytest.raises(DeviceError, match="disconnected"), ports.unplugging("port"):
            call()
    ports.close_port(port)


def test_a_bug_in_the_acquiring_thread_reaches_the_consumer(rig, monkeypatch):
    monkeypatch.setattr("serial.Serial.read", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        until(rig.open(), filled)


def test_a_consumer_that_stalls_past_the_buffer_sees_a_counted_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BACKLOG_SAMPLES", (1, 300))
    with FramesRig(tmp_path) as rig:
        blocks = iter(rig.open())
        first = until(blocks, filled)[-1]
        time.sleep(1)
        block = next(blocks)
    assert len(block.samples) <= 100 < block.start - first.stop
    assert block.samples[0, 2] == (first.samples[0, 2] + block.start - first.start) % 1000
    assert "overflowed" in block.problem


def test_a_sender_at_another_rate_faults_every_channel(tmp_path):
    with FramesRig(tmp_path) as rig:
        block = until(rig.open(rate_hz=600), lambda block: block.faults)[-1]
    assert list(block.faults) == [0, 1, 2]
    assert float(re.search(r"about (\S+) Hz, not 600 Hz", block.faults[0])[1]) == pytest.approx(500, rel=0.1)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_manuals_sketch_sends_frames_that_we_read(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/sensors.md").read_text(encoding="utf-8")
    (tmp_path / "sketch.cpp").write_text(ARDUINO % re.search(r"```cpp\n(.*?)```", manual, re.DOTALL)[1])
    subprocess.run(["g++", "-Wall", "-Werror", "sketch.cpp", "-o", "sketch"], cwd=tmp_path, check=True)
    readings = FrameParser([0, 1]).feed(subprocess.check_output(tmp_path / "sketch"))
    assert [(reading.counter, reading.values.tolist()) for reading in readings] == [(n, [[500, 501]]) for n in range(3)]
