"""A text file as batches of lines, and lines as cells."""

import csv
import re
from collections.abc import Generator
from dataclasses import dataclass
from io import BufferedReader, TextIOWrapper
from pathlib import Path
from typing import BinaryIO

from pipehark.errors import InputError
from pipehark.hardware.files.limits import MAX_LINE_CHARS

DELIMITERS = ("\t", ";", "|", ",")  # the comma comes last, since beside another it is a decimal mark
SPACES = " "
_BATCH_CHARS = 1 << 18
_LINES_IN_A_CELL = 20
_OPENS_A_CELL = re.compile(r'(?:^|[\t;|,]) ?"(?:[^"]|"")*+$')


@dataclass(frozen=True)
class Lines:
    """Lines without their ends. `first` numbers the first from 1; `unfinished` says the last had no end."""

    lines: list[str]
    first: int
    unfinished: bool = False


Batches = Generator[Lines, None, None]


def open_file(name: str) -> BufferedReader:
    try:
        return Path(name).open("rb")
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: {getattr(error, 'strerror', error)}") from error


def read_lines(file: BinaryIO, name: str) -> Batches:
    """Every line of a file. A quoted cell that spans lines is put on one, and empty lines keep the numbering."""
    with TextIOWrapper(file, encoding="utf-8-sig", errors="replace") as reader:
        first, rest, text = 1, "", reader.read(_BATCH_CHARS)
        if text[:200].rstrip("\0").count("\0") > 4:
            raise InputError(f"{name}: not UTF-8 text, nor a known kind of recording; save it as CSV UTF-8")
        while text:
            following = reader.read(_BATCH_CHARS)
            # A power cut leaves NULs where the last writes should be.
            text = rest + text.replace("\0", "")
            lines = text.split("\n")
            _check_lengths(text, lines, first, name)
            unfinished = not following and bool(lines[-1])
            # The last lines wait for the next batch: one may be half a line, or open a quoted cell.
            keep = max(0, len(lines) - _LINES_IN_A_CELL) if following else len(lines) - (not unfinished)
            if '"' in text:
                _join_quoted(lines, keep)
            rest = "\n".join(lines[keep:])
            yield Lines(lines[:keep], first, unfinished)
            first, text = first + keep, following


def _check_lengths(text: str, lines: list[str], first: int, name: str) -> None:
    half = MAX_LINE_CHARS // 2
    if any(text.find("\n", start, start + half) < 0 for start in range(0, len(text) - half, half)):
        for number, line in enumerate(lines, first):
            if len(line) > MAX_LINE_CHARS:
                raise InputError(f"{name}: line {number} is longer than the limit of {MAX_LINE_CHARS} characters")


def _join_quoted(lines: list[str], stop: int) -> None:
    for index in [index for index in range(stop) if lines[index].count('"') % 2]:
        if not (lines[index].count('"') % 2 and _OPENS_A_CELL.search(lines[index])):
            continue
        for last in range(index + 1, min(len(lines), index + _LINES_IN_A_CELL - 1)):
            if '"' in lines[last]:
                joined = " ".join(lines[index : last + 1])
                if lines[last].count('"') % 2 and len(joined) <= MAX_LINE_CHARS:
                    lines[index : last + 1] = [joined] + [""] * (last - index)
                break


def split_cells(line: str, delimiter: str) -> list[str]:
    """One line's cells, unquoted and trimmed. An unclosed quote ends with its line."""
    if '"' in line:
        cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
    else:
        cells = line.split() if delimiter == SPACES else line.split(delimiter)
    return [cell.strip() for cell in cells]


def join_cells(cells: list[str]) -> str:
    """The tab-separated line that `split_cells` turns back into these cells."""
    plain = (" ".join(cell.split()) if "\t" in cell or "\n" in cell or "\r" in cell else cell for cell in cells)
    return "\t".join('"' + cell.replace('"', '""') + '"' if '"' in cell else cell for cell in plain)
