"""Small side tables."""

from pipehark.hardware.files import _rows


def read_columns(path) -> dict[str, list[str]]:
    head, *rows = _rows(path)
    return {name.strip().lower(): [row[i].strip() for row in rows] for i, name in enumerate(head)}
