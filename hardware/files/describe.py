"""What `inspect` says about a recording."""

import datetime
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipehark.hardware.files import open_recording
from pipehark.hardware.files.table_source import UnknownRateError
from pipehark.hardware.stream import Source
from pipehark.text import printable

_GAPS_LISTED = 10
_YEAR_9999_S = 2.5e11


def describe_recording(
    path: str | os.PathLike[str], *, channels: Sequence[str] | None = None, rate_hz: float | None = None
) -> dict[str, Any]:
    """Read a recording through, and return plain values fit for JSON. The rate and length are None if unknown."""
    try:
        with open_recording(path, channels=channels, rate_hz=rate_hz) as source:
            return _describe(source)
    except UnknownRateError as error:
        with open_recording(path, channels=channels, rate_hz=1.0) as source:
            about = _describe(source)
        problem = str(error).removeprefix(f"{about['source']}: ")
        return about | {"rate_hz": None, "duration_s": None, "notes": [problem, *about["notes"]]}


def _describe(source: Source) -> dict[str, Any]:
    info = source.info
    low, high = np.full((2, len(info.channels)), np.nan)
    total, present = np.zeros((2, len(info.channels)))
    gaps: list[dict[str, Any]] = []
    samples = due = gap_count = 0
    for block in source:
        if block.start != due:
            gap_count += 1
            if len(gaps) < _GAPS_LISTED:
                length_s = (block.start - due) / info.rate_hz
                gaps.append({"time_s": due / info.rate_hz, "length_s": length_s, "cause": block.problem})
        samples, due = samples + len(block.samples), block.stop
        columns = np.ascontiguousarray(block.samples.T)
        low, high = np.fmin(low, np.fmin.reduce(columns, axis=1)), np.fmax(high, np.fmax.reduce(columns, axis=1))
        with np.errstate(over="ignore", invalid="ignore"):
            total += np.nansum(columns, axis=1)
        present += np.isfinite(columns).sum(axis=1)
    dated = info.start_utc_s is not None and 0 <= info.start_utc_s < _YEAR_9999_S
    start = datetime.datetime.fromtimestamp(info.start_utc_s or 0, datetime.UTC) if dated else None
    figures = {"min": low, "mean": total / np.where(present, present, np.nan), "max": high}
    return {
        "source": info.name,
        "rate_hz": info.rate_hz,
        "samples": samples,
        "duration_s": due / info.rate_hz,
        "start_utc": start and start.isoformat(),
        "channels": [
            {"name": name, "unit": unit, "missing": samples - int(present[at])}
            | {key: float(values[at]) if np.isfinite(values[at]) else None for key, values in figures.items()}
            for at, (name, unit) in enumerate(zip(info.channels, info.units, strict=True))
        ],
        "gap_count": gap_count,
        "lost_samples": due - samples,
        "gaps": gaps,
        "notes": list(source.notes),
    }


def format_description(about: dict[str, Any]) -> str:
    rate_hz, count = about["rate_hz"], about["gap_count"]
    lines = [
        about["source"],
        f"  rate      {f'{rate_hz:.8g} Hz' if rate_hz else 'not stated'}",
        f"  length    {about['samples']} samples" + (f", {_span(about['duration_s'])}" if rate_hz else ""),
        *([f"  start     {about['start_utc']}"] if about["start_utc"] else []),
        f"  gaps      {count}; samples lost: {about['lost_samples']}" if count else "  gaps      none",
        *(f"            at {gap['time_s']:.10g} s: {gap['cause'] or _span(gap['length_s'])}" for gap in about["gaps"]),
        *([f"            and {count - len(about['gaps'])} more"] if count > len(about["gaps"]) else []),
    ]
    table = [["channel", "unit", "min", "mean", "max", "missing", ""]]
    for channel in about["channels"]:
        figures = ["-" if channel[key] is None else f"{channel[key]:.6g}" for key in ("min", "mean", "max")]
        warning = "no values" if channel["min"] is None else "constant" if channel["min"] == channel["max"] else ""
        table.append([channel["name"], channel["unit"] or "-", *figures, str(channel["missing"]), warning])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    lines += [f"  note: {note}" for note in about["notes"]]
    return "\n".join(map(printable, lines))


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.4g} s"
    return (
        f"{seconds:.8g} s ({seconds / 60:.1f} min)" if seconds < 7200 else f"{seconds:.8g} s ({seconds / 3600:.1f} h)"
    )
