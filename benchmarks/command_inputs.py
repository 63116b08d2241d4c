"""The simulated inputs of benchmarks/commands.py: python benchmarks/command_inputs.py FOLDER NAME..."""

import csv
import os
import shutil
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile

from pipehark.trainer.simulation import pipe_files, sound_files
from pipehark.trainer.simulation.pipe_runs import LINES, random_operations

LINE, SEED = LINES["short"], 71
PIECES = 24


def pressure(path: Path, seconds: float) -> None:
    pipe_files.write_run(path, LINE, random_operations(LINE, seconds, np.random.default_rng(SEED)), seed=SEED)


def sound(path: Path, seconds: float) -> None:
    scene = sound_files.inspection(duration_s=seconds, leaks=round(seconds / 720), knocks=int(seconds / 72), seed=SEED)
    sound_files.write_scene(path, scene, seed=SEED)


def hours(path: Path) -> None:
    """The day, cut into files."""
    path.mkdir()
    with make(path.parent, "day.csv").open() as day:
        header = next(day)
        for hour in range(PIECES):
            (path / f"{hour:02}.csv").write_text(header + "".join(islice(day, round(3600 * LINE.rate_hz))))


def takes(path: Path) -> None:
    """The hour of sound, cut into files."""
    path.mkdir()
    with soundfile.SoundFile(make(path.parent, "hour.wav")) as hour:
        for take, samples in enumerate(hour.blocks(hour.frames // PIECES, dtype="int16")):
            soundfile.write(path / f"{take:02}.wav", samples, hour.samplerate)


def short_line(path: Path) -> None:
    """The training runs of the public `short-line` if PIPEHARK_DATA is set, or else our simulator's of that pipe."""
    path.mkdir()
    if data := os.environ.get("PIPEHARK_DATA"):
        stem = Path(data) / "simulated" / "short-line"
    else:
        pipe_files.write_line(stem := path.with_name("simulated-line"), LINE, seed=SEED)
    rng, line = np.random.default_rng(SEED), np.load(f"{stem}.npz")
    with Path(f"{stem}.csv").open() as table:
        for run, trace in zip(csv.DictReader(table), line["pressure_kpa"], strict=True):
            if run["split"] == "train":
                rows = np.c_[np.arange(len(trace)) / line["rate_hz"], rng.normal(trace, 0.5)]
                header = "time_s,upstream_kpa,downstream_kpa"
                np.savetxt(path / f"{run['run']}.csv", rows, "%.2f", ",", header=header, comments="")


MAKERS = {
    "minute.csv": lambda path: pressure(path, 60),
    "tenth.csv": lambda path: pressure(path, 8640),
    "day.csv": lambda path: pressure(path, 86_400),
    "seconds.wav": lambda path: sound(path, 10),
    "tenth.wav": lambda path: sound(path, 360),
    "hour.wav": lambda path: sound(path, 3600),
    "hours": hours,
    "takes": takes,
    "short-line": short_line,
    "pipe": lambda path: pipe_files.write_examples(path, seed=SEED),
    "sound": lambda path: sound_files.write_examples(path, seed=SEED),
}


def make(folder: Path, name: str) -> Path:
    """Under another name until it is whole, so that an interrupted run leaves nothing to be trusted."""
    path, partial = folder / name, folder / f"partial-{name}"
    if not path.exists():
        shutil.rmtree(partial, ignore_errors=True)
        MAKERS[name](partial)
        partial.rename(path)
    return path


if __name__ == "__main__":
    for wanted in sys.argv[2:]:
        make(Path(sys.argv[1]), wanted)
