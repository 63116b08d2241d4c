"""Windows that kernels find awkward."""

import numpy as np

LENGTHS = (16, 101, 400, 1999, 2000)

KINDS = {
    "noise": lambda noise, time: noise,
    "level": lambda noise, time: 5e5 + 500 * noise,
    "negative": lambda noise, time: -20 + noise,
    "drop": lambda noise, time: 1200 + noise / 2 - 10 * np.tanh(40 * (time - 0.5)),
    "clipped": lambda noise, time: (np.sin(19 * time) + noise / 20).clip(-0.6, 0.8),
    "coarse": lambda noise, time: np.rint(noise * 0.7),
    "full-scale": lambda noise, time: np.where(noise > 0, 2.0**31 - 1, -(2.0**31)),
    "spike": lambda noise, time: noise + 300 * (np.arange(len(time)) == len(time) // 3),
    "tiny": lambda noise, time: 1e-12 * noise,
}


def signal(kind, length, seed=0):
    return KINDS[kind](np.random.default_rng(seed).standard_normal(length), np.linspace(0, 1, length))


def snr_db(found, expected):
    return 10 * np.log10(np.sum(expected**2) / (np.sum((found - expected) ** 2) + 1e-200))
