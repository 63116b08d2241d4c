"""Recording files as sources. A file's first bytes say what it is, whatever its name."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from pipehark.errors import InputError
from pipehark.hardware.files import lvm, sheets, sound
from pipehark.hardware.files.arrays import NpyTable
from pipehark.hardware.files.delimited import DelimitedTable
from pipehark.hardware.files.rate import check_rate
from pipehark.hardware.files.table import Table
from pipehark.hardware.files.table_source import TableSource
from pipehark.hardware.files.tdms import TdmsTable
from pipehark.hardware.files.text import open_file, read_lines
from pipehark.hardware.stream import Source

__all__ = ["find_recordings", "is_sound_file", "open_recording"]

_SOUND_SUFFIXES = (".wav", ".wave", ".flac", ".rf64", ".w64", ".aif", ".aiff")
_SUFFIXES = (*_SOUND_SUFFIXES, ".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods", ".tdms", ".lvm", ".npy")
_VAGUE_SUFFIXES = (".txt", ".dat")
_FILE_NAME = re.compile(rb"(?im)^[^\n]{1,300}?\.(?:wav|flac|csv|tsv|xlsx|tdms|lvm|npy)\b")


def is_sound_file(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in _SOUND_SUFFIXES


def open_recording(
    path: str | os.PathLike[str],
    *,
    channels: Sequence[str] | None = None,
    rate_hz: float | None = None,
    default_rate_hz: float | None = None,
) -> Source:
    """Open a recording of any kind that we read.

    Without `channels`, it gives the pressure columns, or all sensor columns if none looks like pressure. `rate_hz`
    is for a file that states no rate, and must agree with one that does; `default_rate_hz` is the last resort.
    """
    name = os.fspath(path)
    if rate_hz is not None:
        check_rate(name, rate_hz)
    with ExitStack() as on_error:
        file = on_error.enter_context(open_file(name))
        start = file.peek(32)[:32]
        source: Source
        if start.startswith(sound.MAGIC) and (b"\0" in start or is_sound_file(name)):
            source = sound.SoundSource(file, name, channels, rate_hz)
        elif is_sound_file(name):
            raise InputError(f"{name}: {'not a WAV or FLAC file' if start else 'the file is empty'}")
        else:
            source = TableSource(_open_table(file, name, start), channels, rate_hz, default_rate_hz)
        on_error.pop_all()
    return source


def _open_table(file: BinaryIO, name: str, start: bytes) -> Table:
    if start.startswith(b"TDSh"):
        raise InputError(f"{name}: this is the index of a TDMS file; give the .tdms file itself")
    if start.startswith(b"TDSm"):
        return TdmsTable(file, name)
    if start.startswith(b"\x93NUMPY"):
        file.close()
        return NpyTable(Path(name), name)
    notes: list[str] = []
    lines = sheets.read_sheet(file, name, notes) if start.startswith(sheets.MAGIC) else read_lines(file, name)
    table = DelimitedTable(name, lvm.read_lvm(lines, name) if lvm.MAGIC in start else lines)
    table.notes += notes
    return table


def find_recordings(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Files as given, and for each folder its recordings at any depth, sorted. No file is listed twice."""
    found: dict[str, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        files = sorted(_recordings_in(path)) if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path}: no recordings in this folder ({' '.join(_SUFFIXES + _VAGUE_SUFFIXES)})")
        for file in files:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def _recordings_in(folder: Path) -> Iterable[Path]:
    for path in folder.rglob("*"):
        # Hidden files, and what Excel and macOS leave beside real ones.
        if any(part.startswith((".", "~$", "__MACOSX")) for part in path.relative_to(folder).parts):
            continue
        suffix = path.suffix.lower()
        if suffix in _SUFFIXES + _VAGUE_SUFFIXES and not path.is_dir() and not _is_companion(path, suffix):
            yield path


def _is_companion(path: Path, suffix: str) -> bool:
    """Whether a text file is a list of recordings, such as labels, or a read-me."""
    if suffix not in (".csv", ".tsv", *_VAGUE_SUFFIXES):
        return False
    with open_file(str(path)) as file:
        text = file.read(1 << 16 if suffix in _VAGUE_SUFFIXES else 2000)
    named = _FILE_NAME.findall(text)
    if text.count(b"\n") <= 2 * len(named) <= 4 * len(set(named)) and named:
        return True
    mostly_digits = 4 * sum(map(text.count, b"0123456789")) > len(text)
    return suffix in _VAGUE_SUFFIXES and not mostly_digits and not text.startswith(b'"TOA5"')
