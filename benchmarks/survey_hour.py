"""Accuracy, time and memory of the command line on a simulated hour at 40 kHz, with 5 leaks and 50 knocks.

python benchmarks/survey_hour.py [--seed N] [--minutes M]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pipehark.trainer.simulation.sound_files import inspection, write_examples, write_odometer, write_scene

WITHIN_M = 2.0


def pipehark(*words: object, sound_s: float | None = None) -> str:
    """Run a command and return its output. If it handles `sound_s` of sound, print what that cost."""
    began = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "pipehark", *map(str, words)], stdout=subprocess.PIPE, text=True
    ) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"pipehark {words[0]} failed")
    if sound_s:
        cpu_s = usage.ru_utime + usage.ru_stime
        print(
            f"{words[0]} {Path(words[1]).stem}: {time.perf_counter() - began:.1f} s wall, {cpu_s:.1f} s CPU, "
            f"{sound_s / cpu_s:.0f} times real time, {usage.ru_maxrss / 1024:.0f} MB",
            flush=True,
        )
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=60)
    args = parser.parse_args()
    scene = inspection(duration_s=60 * args.minutes, leaks=5, knocks=50, seed=args.seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        labels = write_examples(folder, seed=args.seed + 1).labels
        run = write_scene(folder / "hour.wav", scene, seed=args.seed)
        odometer = write_odometer(folder / "hour.csv", scene)
        for recipe in ("default", "paper"):
            model = folder / f"{recipe}.phk"
            pipehark("train", "--labels", labels, "--recipe", recipe, "-o", model)
            pipehark("classify", model, run, sound_s=scene.duration_s)
            lines = pipehark(
                "survey", model, run, "--odometer", odometer, "-o", folder, "--json", sound_s=scene.duration_s
            )
            found = [json.loads(line) for line in lines.splitlines()]
            print(f"  {len(found)} findings for {len(scene.leaks)} leaks; each must be within {WITHIN_M} m")
            for one in found:
                true = min(scene.leaks, key=lambda leak: abs(leak.position_m - one["distance_m"]))
                error_m = one["distance_m"] - true.position_m
                print(f"  {one['event']}: {error_m:+.1f} m from the {true.aperture_mm} mm leak, as {one['label']}")


if __name__ == "__main__":
    main()
