"""A TOML file into a Struct, with errors that name the file and the key."""

import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pipehark.errors import InputError

MAX_BYTES = 1 << 20

T = TypeVar("T")


def load_toml(path: str | Path, type: type[T]) -> T:
    """Read and check a whole file."""
    table = _read_table(Path(path))
    try:
        return msgspec.convert(table, type)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {_in_toml_words(str(error))}") from None


def load_toml_keys(path: str | Path, type: type[msgspec.Struct], keys: Collection[str]) -> Any:
    """Read only `keys` of a file that `type` describes. Its other keys may be absent, but unknown ones are errors."""
    fields: list[Any] = [
        (field.name, field.type, msgspec.field(default=field.default, default_factory=field.default_factory))  # type: ignore[call-overload]
        if field.name in keys
        else (field.name, Any, None)
        for field in msgspec.structs.fields(type)
    ]
    return load_toml(path, msgspec.defstruct(type.__name__, fields, kw_only=True, forbid_unknown_fields=True))


def _read_table(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: over {MAX_BYTES >> 20} MB, too large to be a config file")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}{_hint(str(error))}") from None


def _hint(message: str) -> str:
    if "Unescaped" in message or "hex value" in message:
        return ". Put a path with backslashes in 'single quotes'"
    if "Invalid value" in message:
        return '. Text needs "straight quotes", and true and false are lower case'
    if "Expected newline" in message:
        return ". Write numbers with a decimal point and no unit"
    return ""


def _in_toml_words(message: str) -> str:
    cause, _, place = message.partition(" - at `$")
    cause = cause.replace("Object contains unknown field", "unknown key")
    cause = cause.replace("Object missing required field", "missing key").replace("Invalid enum", "Invalid")
    cause = cause.replace(" | null", "").replace("`object`", "a [table]").replace("`str`", "text")
    # People count the tables of an array from one.
    place = re.sub(r"\[(\d+)\]", lambda index: f" #{int(index[1]) + 1}", place.strip(".`"))
    return f"{place}: {cause}" if place else cause
