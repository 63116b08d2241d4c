"""Whether this machine's UTC can be believed."""

import ctypes
import sys

_TIME_ERROR = 5


def clock_synced() -> bool:
    """The Linux kernel's own view, which timesyncd, chrony and ntpd all keep. False wherever it is not known."""
    if sys.platform != "linux":
        return False
    timex = ctypes.create_string_buffer(512)  # all zeros: read, change nothing
    return 0 <= ctypes.CDLL(None).adjtimex(timex) < _TIME_ERROR
