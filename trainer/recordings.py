"""Reading training files into one set of channels, units and rate."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipehark.errors import InputError
from pipehark.hardware.conform import conform
from pipehark.hardware.files import open_recording
from pipehark.hardware.recording import Recording, read_recording, true_runs
from pipehark.hardware.stream import Floats
from pipehark.trainer.options import Progress, TrainOptions

_EMPTY = "no two samples in a row have a value in every channel"


def read_training_files(paths: Sequence[Path], options: TrainOptions, progress: Progress) -> list[Recording]:
    """Every file in the first one's channels and units, at the slowest file's rate."""
    recordings: list[Recording] = []
    channels = options.channels
    for done, path in enumerate(paths):
        if done % max(1, len(paths) // 4) == 0:
            progress(f"Reading {path} ({done + 1} of {len(paths)})")
        source = open_recording(path, channels=channels, rate_hz=options.rate_hz)
        first = recordings[0].info if recordings else source.info
        channels = first.channels
        recordings.append(
            read_recording(conform(source, channels=channels, units=first.units, rate_hz=source.info.rate_hz))
        )
    rate_hz = min(recording.info.rate_hz for recording in recordings)
    for index, path in enumerate(paths):
        if recordings[index].info.rate_hz != rate_hz:
            source = open_recording(path, channels=channels, rate_hz=options.rate_hz)
            recordings[index] = read_recording(
                conform(source, channels=first.channels, units=first.units, rate_hz=rate_hz)
            )
    recordings = [_usable(recording) for recording in recordings]
    _require_signal(recordings)
    return [_without_frozen_spells(recording) for recording in recordings]


def _usable(recording: Recording) -> Recording:
    """One of many rotated files may hold nothing, if a wire was cut all through it."""
    stretches = [(start, samples) for start, samples in recording.stretches if len(samples) > 1]
    notes = recording.notes if stretches else [*recording.notes, f"left out, since {_EMPTY}"]
    return replace(recording, stretches=stretches, notes=notes)


def _require_signal(recordings: Sequence[Recording]) -> None:
    if not any(recording.stretches for recording in recordings):
        raise InputError(f"{recordings[0].info.name}: {_EMPTY}")
    moves = np.any([np.ptp(samples, axis=0) > 0 for one in recordings for _, samples in one.stretches], axis=0)
    info = recordings[0].info
    if not moves.all():
        still = info.channels[int(np.argmin(moves))]
        raise InputError(f"{info.name}: {still} never changes, as from a dead sensor; choose others with --channels")


def _without_frozen_spells(recording: Recording) -> Recording:
    """Leave out spells in which a sensor was stuck, or the model would learn that as healthy."""
    stretches, left_out = [], 0
    for start, samples in recording.stretches:
        frozen = np.any([_frozen(column, recording.info.rate_hz) for column in samples.T], axis=0)
        left_out += int(frozen.sum())
        stretches += [(start + first, samples[first:stop]) for first, stop in true_runs(~frozen)]
    if not left_out:
        return recording
    notes = [*recording.notes, f"left out {left_out} samples in which a sensor was stuck"]
    return replace(recording, stretches=stretches, notes=notes)


def _frozen(values: Floats, rate_hz: float) -> np.ndarray:
    runs = np.diff(np.flatnonzero(values[1:] != values[:-1]), prepend=-1, append=len(values) - 1)
    frozen = runs > max(30, rate_hz, 20 * np.quantile(runs, 0.99))
    # A signal that is mostly flat is noise-free or very coarse, not stuck.
    return np.repeat(frozen & (runs[frozen].sum() < len(values) / 3), runs)
