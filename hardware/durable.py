"""Making a new file's name survive a power cut."""

import os
from pathlib import Path


def sync_folder(folder: Path) -> None:
    """A rename is durable only once its folder is synced. Windows cannot open a folder, and needs no sync."""
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
