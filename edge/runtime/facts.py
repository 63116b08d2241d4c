"""state_dir/runtime.json: what `flash` checks a model against, and where it learns whether the model was taken."""

from pathlib import Path

import msgspec

from pipehark.errors import InputError

FILE_NAME = "runtime.json"
FORMAT_VERSION = 1


class Facts(msgspec.Struct, kw_only=True):
    """`channels`, `units` and `rate_hz` are the source's, peers included, and None until it has opened."""

    format: int = FORMAT_VERSION
    version: str
    model_format: int
    device: str
    channels: tuple[str, ...] | None = None
    units: tuple[str | None, ...] | None = None
    rate_hz: float | None = None
    model_hash: str | None = None
    rejected_hash: str | None = None
    rejected_cause: str | None = None


def read_facts(path: Path) -> Facts:
    try:
        facts = msgspec.json.decode(path.read_bytes(), type=Facts)
    except ValueError as error:
        raise InputError(f"{path}: damaged: {error}") from error
    if facts.format > FORMAT_VERSION:
        raise InputError(f"{path}: has format {facts.format}, newer than this pipehark reads; upgrade it")
    return facts
