"""Print a hash of every kernel's results on many kinds of signal, to compare between processors."""

import hashlib

import numpy as np

from pipehark.edge.dsp.warm import exercises

LENGTHS = (400, 1999, 2000, 2001)


def signals(length: int) -> dict[str, np.ndarray]:
    """Made from whole numbers and + - * / alone, so that the input itself has the same bits everywhere."""
    whole = np.random.default_rng(length).integers(-(1 << 20), 1 << 20, (4, 4, length))
    noise, time = whole.sum(axis=0) / (1 << 20), np.arange(length)
    triangle = np.abs(time % 74 - 37) / 37 + noise / 100
    return {
        "noise": noise,
        "rumble": whole[0].cumsum(axis=1) / 1e9,
        "tone": triangle,
        "drop": 5e5 + 500 * noise - 1e4 * (time > length // 2),
        "clipped": triangle.clip(0.2, 0.7),
        "coarse": np.rint(noise / 3) / 1000 + 0.18,
        "full-scale": np.where(noise > 0, 32767.0, -32768.0),
        "knock": noise * 1e-6 + (time == length // 3),
        "constant": np.full_like(noise, 3.0),
    }


def main() -> None:
    for module, exercise in exercises().items():
        for length in LENGTHS:
            for kind, windows in signals(length).items():
                results = b"".join(result.tobytes() for result in exercise(windows))
                print(module, length, kind, hashlib.sha256(results).hexdigest()[:16])


if __name__ == "__main__":
    main()
