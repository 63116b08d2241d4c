"""Writing a file so that a power cut leaves either the old one or the new one."""

import os
import secrets
from pathlib import Path

from pipehark.hardware.durable import sync_folder


def write_atomic(path: Path, data: bytes) -> None:
    """Replace `path` with `data`, durably. On failure the old file is untouched."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        if partial.exists():
            partial.unlink()
    sync_folder(path.parent)
