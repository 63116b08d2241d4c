"""A workbook's sheet as tab-separated lines, so that one reader serves spreadsheets and text."""

import datetime
import re
import zipfile
from itertools import islice
from typing import Any, BinaryIO

from pipehark.errors import InputError, require
from pipehark.hardware.files.guard import library_errors
from pipehark.hardware.files.limits import MAX_LINE_CHARS, MAX_VALUES_IN_MEMORY, MAX_WORKBOOK_BYTES
from pipehark.hardware.files.text import Batches, Lines, join_cells
from pipehark.hardware.units import quote_names

MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BATCH_ROWS = 4096
_EXTENT = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')


def read_sheet(file: BinaryIO, name: str, notes: list[str]) -> Batches:
    """The largest visible sheet; `notes` names any other that holds something."""
    calamine = require("python_calamine", extra="files", purpose="Reading a spreadsheet")
    with file, library_errors(name, "workbook"):
        _check_size(file, name)
        file.seek(0)
        book = calamine.CalamineWorkbook.from_filelike(file)
        sheets = [
            book.get_sheet_by_name(about.name, load_merged_cells=False)
            for about in book.sheets_metadata
            if about.typ == calamine.SheetTypeEnum.WorkSheet and about.visible == calamine.SheetVisibleEnum.Visible
        ]
    sheets = sorted((sheet for sheet in sheets if sheet.height), key=lambda sheet: -sheet.height * sheet.width)
    if not sheets:
        return
    if len(sheets) > 1:
        others = quote_names([sheet.name for sheet in sheets[1:]])
        notes.append(f"read the largest sheet, {sheets[0].name!r}, and not {others}")
    rows, first = sheets[0].iter_rows(), 1
    with library_errors(name, "workbook"):
        while lines := [join_cells([_as_text(cell) for cell in row]) for row in islice(rows, _BATCH_ROWS)]:
            if max(map(len, lines)) > MAX_LINE_CHARS:
                raise InputError(f"{name}: a row is longer than the limit of {MAX_LINE_CHARS} characters")
            yield Lines(lines, first)
            first += len(lines)


def _check_size(file: BinaryIO, name: str) -> None:
    """A sheet is held whole, empty cells included, so one stray cell far away can exhaust the memory."""
    if not zipfile.is_zipfile(file):
        return
    with zipfile.ZipFile(file) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{name}: unpacks to more than the limit of {MAX_WORKBOOK_BYTES >> 20} MB; save it as CSV")
        for part in archive.namelist():
            with archive.open(part) as content:
                extent = _EXTENT.search(content.read(4096))
            if extent:
                width = sum((letter - 64) * 26**place for place, letter in enumerate(extent[1][::-1]))
                if width * int(extent[2]) > MAX_VALUES_IN_MEMORY:
                    raise InputError(
                        f"{name}: a sheet reaches cell {(extent[1] + extent[2]).decode()}, past the limit of "
                        f"{MAX_VALUES_IN_MEMORY} cells; delete the unused rows and columns, or save it as CSV"
                    )


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(cell)
