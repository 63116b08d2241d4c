"""Recording files, read as sources."""

import csv
import re
from pathlib import Path

import numpy as np

from pipehark.errors import InputError, require
from pipehark.hardware.stream import ArraySource, Source, StreamInfo
from pipehark.hardware.units import match_channels, quantity, split_name


def is_sound_file(path):
    return Path(path).suffix.lower() in (".wav", ".flac")


def find_recordings(paths):
    found = []
    for path in map(Path, paths):
        found += sorted(p for p in path.rglob("*") if p.suffix.lower() in (".csv", ".xlsx", ".wav", ".flac")) if path.is_dir() else [path]
    return found


def _rows(path):
    if Path(path).suffix == ".xlsx":
        book = require("python_calamine", extra="files", purpose="Reading xlsx").CalamineWorkbook.from_path(str(path))
        return [[str(c) for c in r] for r in book.get_sheet_by_index(0).to_python()]
    with open(path, encoding="utf-8-sig", newline="") as file:
        return [r for r in csv.reader(file) if any(r) and not r[0].startswith("#")]


def open_recording(path, *, channels=None, rate_hz=None, default_rate_hz=None) -> Source:
    if is_sound_file(path):
        samples, rate = require("soundfile", extra="audio", purpose="Reading sound").read(path, always_2d=True)
        names = tuple(f"ch{i + 1}" for i in range(samples.shape[1]))
        return ArraySource(StreamInfo(str(path), names, (None,) * len(names), float(rate)), samples)
    head, *rows = _rows(path)
    names, units = zip(*map(split_name, head))
    rate = rate_hz or default_rate_hz
    timed = names[0].lower().startswith("time") or names[0] in ("t", "t_s")
    if timed:
        times = [float(r[0].split(":")[-1]) for r in rows[:200]]
        rate = float(f"{1 / np.median(np.diff(times)):.4g}")
    if not rate:
        raise InputError(f"{path}: no time column; give --rate")
    columns = [i for i, n in enumerate(names) if n and i >= timed and not n.lower().startswith("label")]
    if channels:
        columns = match_channels(channels, names, source=str(path))
    else:
        columns = [i for i in columns if quantity(units[i]) == "pressure" or re.match("(?i)pre|p\\d", names[i])] or columns
    samples = np.array([[float(r[i] or "nan") for i in columns] for r in rows])
    return ArraySource(StreamInfo(str(path), tuple(names[i] for i in columns), tuple(units[i] for i in columns), rate), samples)
