"""False alarms in 24 simulated leak-free hours with operations, on each of the simulator's lines.

    python benchmarks/quiet_day.py [--seed N]

Each model learns from six other hours of its line, through the command line, with default settings.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipehark.trainer.simulation.pipe_files import write_run
from pipehark.trainer.simulation.pipe_runs import LINES, random_operations


def pipehark(*words: object) -> str:
    command = [sys.executable, "-m", "pipehark", *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed, worst = parser.parse_args().seed, 0
    for name, line in LINES.items():
        rng = np.random.default_rng(seed)
        earlier = random_operations(line, 6 * 3600, rng)
        day = random_operations(line, 24 * 3600, rng)
        # The simulator sizes a pump for each run's flow, and one line has one pump.
        day = replace(day, flow_m3_s=earlier.flow_m3_s) if line.pump else day
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            positions = ",".join(map(str, line.sensors_m))
            training = write_run(folder / "earlier.csv", line, earlier, seed=2 * seed)
            pipehark("train", training, "--positions", positions, "-o", folder / "line.phk")
            output = pipehark(
                "detect", folder / "line.phk", write_run(folder / "day.csv", line, day, seed=2 * seed + 1), "--json"
            )
        kinds = [json.loads(text)["event"] for text in output.splitlines()]
        worst = max(worst, kinds.count("leak"))
        faults = kinds.count("sensor_fault")
        print(
            f"{name}: {len(day.moves)} operations, {kinds.count('leak')} alarms, {faults} sensor faults",
            flush=True,
        )
    return int(worst > 1)


if __name__ == "__main__":
    sys.exit(main())
