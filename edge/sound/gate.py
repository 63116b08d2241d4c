"""The gate's features: how far lasting, broadband sound rises above the loudest leak-free sound."""

import msgspec
import numpy as np

from pipehark.edge.sound.bands import fine_powers, levels_db
from pipehark.hardware.stream import Floats

GATE_BANDS = 64
_WIDTHS = (4, 16, 32)  # bands that must all have risen; a tone fills one or two
_GAIN_DB = 6.0
RISE_NAMES = tuple(f"rise_over_{width}_bands" for width in _WIDTHS)


class Baseline(msgspec.Struct, frozen=True):
    """By band, the lasting level in the loudest leak-free conditions, and how much it wanders."""

    level_db: np.ndarray
    spread_db: np.ndarray

    def rises(self, lasting_db: Floats) -> Floats:
        """In spreads, shaped (passages, RISE_NAMES). Quieter sound gives zero, and so is never news."""
        rise_db = lasting_db - self.level_db
        # A leak changes the spectrum's shape. A modest rise that every band shares is a change of gain.
        shared_db = np.sort(rise_db + self.spread_db / 2, axis=1)[:, GATE_BANDS // 8, None]
        ranked = np.sort(np.maximum(rise_db - np.clip(shared_db, 0, _GAIN_DB), 0) / self.spread_db, axis=1)
        return ranked[:, [-width for width in _WIDTHS]]


def gate_levels_db(windows: Floats) -> Floats:
    """Shaped (windows, GATE_BANDS)."""
    return levels_db(fine_powers(windows), GATE_BANDS)


def lasting(values: Floats) -> Floats:
    """What two thirds of the values along the last axis reach, which a knock cannot lift."""
    rank = values.shape[-1] // 3
    return np.partition(values, rank, axis=-1)[..., rank].copy()
