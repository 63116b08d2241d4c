"""The fuzzer's check on seeded damage, so that it runs with every test run."""

import runpy
from pathlib import Path

import numpy as np
import pytest

FUZZER = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "fuzz_files.py"))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("target", FUZZER["TARGETS"])
def test_damage_gives_samples_or_a_message(target, tmp_path, rng):
    seeds = FUZZER["seeds"](target)
    for trial in range(300):
        data = bytearray(seeds[trial % len(seeds)])
        for _ in range(rng.integers(0, 4)):
            at, length = rng.integers(len(data) + 1), rng.choice([0, 1, 4, 10_000], p=[0.3, 0.4, 0.2, 0.1])
            word = str(rng.choice(FUZZER["WORDS"])).encode()
            data[at : at + length] = (word, rng.bytes(min(length, 4)), b"")[np.searchsorted([0.3, 0.8], rng.random())]
        FUZZER["check"](target, bytes(data), tmp_path / "input")
