"""Time the readers: a day of two-channel 100 Hz CSV in several spellings, small files, and an hour of sound.

python benchmarks/read_files.py [--hours 24]
"""

import argparse
import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np

from pipehark.hardware.conform import conform
from pipehark.hardware.files import open_recording

RATE_HZ = 100
FORMS = ("numeric", "iso", "jittered", "decimal-comma", "empty-cells")


def write_csv(path, form, seconds):
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("time;up_kpa;down_kpa\n" if form == "decimal-comma" else "time,up_kpa,down_kpa\n")
        for start in range(0, seconds * RATE_HZ, 6000):
            ms = np.arange(start, start + 6000) * 10 + (form == "jittered") * rng.integers(0, 7, 6000)
            times = (np.datetime64("2024-03-05", "ms") + ms).astype(str) if form == "iso" else ms / 1000
            cells = np.column_stack([times.astype(object), rng.normal(1250, 0.5, (6000, 2))])
            if form == "empty-cells":
                cells[::3000, 1] = np.nan
            text = (("%s,%.2f,%.2f\n" * 6000) % tuple(cells.ravel())).replace("nan", "")
            file.write(text.replace(",", ";").replace(".", ",") if form == "decimal-comma" else text)


def write_wav(path, seconds):
    import soundfile

    second = np.random.default_rng(0).normal(0, 0.1, 48_000)
    with soundfile.SoundFile(path, "w", 48_000, 1) as file:
        for _ in range(seconds):
            file.write(second)


def measure(label, paths, rate_hz=None):
    start_s, samples = time.process_time(), 0
    for path in paths:
        source = open_recording(path)
        info = source.info
        with conform(source, channels=info.channels, units=info.units, rate_hz=rate_hz or info.rate_hz) as conformed:
            samples += sum(len(block.samples) for block in conformed)
    each_s = (time.process_time() - start_s) / len(paths)
    peak_kb = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    print(f"{label:34} {samples // len(paths):>10} samples {each_s:8.4f} s of CPU {peak_kb / 1024:5.0f} MB", flush=True)


def in_fresh_process(*arguments):
    """So that each peak of memory is that reading's own."""
    process = multiprocessing.get_context("spawn").Process(target=measure, args=arguments)
    process.start()
    process.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=24, help="of CSV; the sound is a 24th of it")
    seconds = round(parser.parse_args().hours * 3600)
    with tempfile.TemporaryDirectory() as folder:
        csv, wav = Path(folder) / "log.csv", Path(folder) / "sound.wav"
        write_csv(csv, "numeric", 60)
        in_fresh_process("CSV of one minute, each of 300", [csv] * 300)
        write_csv(csv, "numeric", seconds // 10)
        in_fresh_process("CSV, numeric, a tenth", [csv])
        for form in FORMS:
            write_csv(csv, form, seconds)
            in_fresh_process(f"CSV, {form}", [csv])
        write_wav(wav, seconds // 24)
        in_fresh_process("WAV, 48 kHz", [wav])
        in_fresh_process("WAV, 48 kHz resampled to 40", [wav], 40_000)


if __name__ == "__main__":
    main()
