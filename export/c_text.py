"""Numbers, text and tables as C99 source."""

import textwrap
from collections.abc import Sequence

import numpy as np

from pipehark.errors import ModelError

_LONGEST_STRING = 4095  # that C99 promises
_TYPES = {"float32": "float", "float64": "double"}
_NOT_FINITE = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}


def number(value: float | np.generic) -> str:
    """The shortest literal that reads back as exactly this value. NumPy's integers stay integers."""
    if isinstance(value, np.integer | np.bool_):
        return str(int(value))
    text, suffix = (str(value), "f") if isinstance(value, np.float32) else (repr(float(value)), "")
    return _NOT_FINITE.get(text, text + suffix)


def string(text: str) -> str:
    """A literal holding `text` as UTF-8. Whatever could end it, or start a trigraph or comment, is escaped."""
    data = text.encode()
    if len(data) > _LONGEST_STRING or 0 in data:
        raise ModelError(f"the name {text[:40]!r} cannot be a C string: it has a NUL or over {_LONGEST_STRING} bytes")
    plain = (chr(byte) if bytes([byte]).isalnum() or byte in b" _-+.,:()" else f"\\{byte:03o}" for byte in data)
    return f'"{"".join(plain)}"'


def table(name: str, values: np.ndarray | Sequence[str]) -> str:
    """A constant array of strings, or of numbers in one or two dimensions."""
    if not isinstance(values, np.ndarray):
        kind, shape, lines = "char *const", f"[{len(values)}]", [string(text) for text in values]
    else:
        kind, shape = _TYPES.get(values.dtype.name, "int"), "".join(f"[{size}]" for size in values.shape)
        lines = [_row(values)] if values.ndim == 1 else [f"{{{_row(row)}}}" for row in values]
    body = textwrap.indent(",\n".join(lines), "    ")
    return f"static const {kind} {name}{shape} = {{\n{body}\n}};"


def _row(values: np.ndarray) -> str:
    return textwrap.fill(", ".join(map(number, values)), 112, break_on_hyphens=False)
