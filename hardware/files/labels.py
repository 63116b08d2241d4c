"""The labels file."""

from pathlib import Path
from typing import NamedTuple

from pipehark.hardware.files.tables import read_columns


class LabelledFile(NamedTuple):
    path: Path
    label: str
    group: str | None


def read_labels(path) -> list[LabelledFile]:
    table = read_columns(path)
    groups = table.get("group", [None] * len(table["file"]))
    return [LabelledFile(Path(path).parent / f, k, g or None) for f, k, g in zip(table["file"], table["label"], groups)]
