"""Turn what a third-party parser raises on a damaged file into a message."""

from collections.abc import Iterator
from contextlib import contextmanager

from pipehark.errors import InputError, PipeharkError


@contextmanager
def library_errors(name: str, kind: str) -> Iterator[None]:
    """These parsers raise whatever the damage happens to trip: KeyError, struct.error, a Rust panic."""
    try:
        yield
    except (PipeharkError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:
        cause = getattr(error, "error_string", None) or str(error) or type(error).__name__
        raise InputError(f"{name}: damaged or cut {kind}: {ascii(cause[:200])[1:-1]}") from error
