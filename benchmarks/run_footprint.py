"""The memory, start-up time and alarm latency of the real `run`, on a pty and a local mosquitto.

Start is from launching the process to its READY=1: model tested, sensor open. Latency is from writing the frame that
holds an event's last sample to that event reaching a subscriber, so it includes the outbox's fsync and the broker.
Pressure (100 Hz) and sound (40 kHz) are played in real time; pressure again 20 times faster, to gather more events.
"""

import argparse
import bisect
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from pipehark.edge.model_file import save_model
from pipehark.hardware.files import open_recording
from pipehark.hardware.recording import read_recording
from pipehark.trainer.simulation.sound_files import write_examples
from pipehark.trainer.train import train

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from runtime.line import Line, leaking_on_and_off
from runtime.rig import PIPEHARK, Listener, Mosquitto, Sensor, write_config

STARTS = 5


@contextmanager
def started(config: Path):
    """Yield the running process, and the seconds that it took to be ready."""
    name = f"pipehark-footprint-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{name}")
        systemd.settimeout(120)
        began_s, environment = time.monotonic(), os.environ | {"NOTIFY_SOCKET": f"@{name}"}
        with subprocess.Popen([*PIPEHARK, "run", config], env=environment, stderr=subprocess.DEVNULL) as process:
            try:
                assert systemd.recv(100) == b"READY=1"
                yield process, time.monotonic() - began_s
            finally:
                process.terminate()


def cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def measure(name: str, folder: Path, sensor: Sensor, seconds: float) -> None:
    with Mosquitto(folder / f"broker-{name}") as broker, Listener(broker.port, "pipehark/+/alarm") as listener:
        config, starts = write_config(folder, broker.port, sensor.source, device=name, model=f"{name}.phk"), []
        for _ in range(STARTS):
            with started(config) as (process, start_s):
                starts.append((start_s, cpu_s(process.pid)))
        with started(config) as (process, _):
            sensor.origin_s, ready_cpu_s = time.monotonic() + 0.2, cpu_s(process.pid)
            with sensor:
                time.sleep(seconds)
                memory_mb, load = peak_mb(process.pid), (cpu_s(process.pid) - ready_cpu_s) / seconds
                messages = list(listener.messages)
    stops, delays_ms, faults = [stop for _, stop in sensor.sent], [], 0
    for message in messages:
        alarm = json.loads(message.payload)
        if alarm["event"].startswith("sensor"):
            faults += alarm["event"] == "sensor_fault"
            continue
        written_s, _ = sensor.sent[bisect.bisect_right(stops, round(alarm["time_s"] * sensor.rate_hz))]
        delays_ms.append(1000 * (message.timestamp - written_s))
    start_s, start_cpu_s = np.median(starts, axis=0)
    figures = {"peak_mb": memory_mb, "start_s": start_s, "start_cpu_s": start_cpu_s, "core_share": load}
    figures |= dict(zip(("p50_ms", "p99_ms", "max_ms"), np.percentile(delays_ms, (50, 99, 100)), strict=True))
    figures |= {"events": len(delays_ms), "sensor_faults": faults}
    print(json.dumps({"sensor": name} | {key: round(value, 2) for key, value in figures.items()}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=200, help="for each of the three; at least 60")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        line = Line(folder)
        for name, rate_hz in (("pressure", line.trained.rate_hz), ("pressure-x20", 20 * line.trained.rate_hz)):
            save_model(replace(line.trained, rate_hz=rate_hz), folder / f"{name}.phk")
            measure(name, folder, Sensor(leaking_on_and_off(line), rate_hz, line.channels), args.seconds)
        examples = write_examples(folder)
        model = train([examples.normal])
        save_model(model, folder / "hydrophone.phk")
        ((_, sound),) = read_recording(open_recording(examples.leak)).stretches
        sensor = Sensor(lambda start, stop: sound[np.arange(start, stop) % len(sound)], model.rate_hz, model.channels)
        measure("hydrophone", folder, sensor, args.seconds)


if __name__ == "__main__":
    main()
