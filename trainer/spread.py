"""A standard deviation that operations and spikes do not inflate."""

import numpy as np

from pipehark.hardware.stream import Floats


def robust_spread(values: Floats) -> Floats:
    """Of each column about zero. Unlike a median, it survives readings so coarse that most are equal."""
    size = np.abs(values)
    spread = 1.4826 * np.median(size, axis=0)
    coarse = np.sqrt(np.mean(np.minimum(size, np.quantile(size, 0.99, axis=0)) ** 2, axis=0))
    spread = np.where(np.mean(size == 0, axis=0) > 0.25, coarse, spread)
    return np.where(spread > 0, spread, np.maximum(np.sqrt(np.mean(size**2, axis=0)), 1e-12))
