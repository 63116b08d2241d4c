"""A whole window, from samples to score, through pipehark and through the libraries people use now.

[PIPEHARK_DATA=...] python benchmarks/peers.py [sound] [pressure]

Without PIPEHARK_DATA only simulated signals are used. Each race first checks that the results agree. Times are
processor time on one thread, the best of three turns taken in alternation, after everything has been compiled.
The exit status is 1 if results differ, or if a ratio misses its target.
"""

import argparse
import os
import sys
from pathlib import Path

from threadpoolctl import threadpool_limits

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import peers_pressure
import peers_sound

RACES = {"sound": peers_sound.races, "pressure": peers_pressure.races}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kinds", nargs="*", metavar="sound|pressure", type=RACES.get)
    chosen = parser.parse_args().kinds or RACES.values()
    if None in chosen:
        parser.error("choose from sound and pressure")
    data = Path(os.environ["PIPEHARK_DATA"]) if os.environ.get("PIPEHARK_DATA") else None
    with threadpool_limits(1):
        passed = [race.run() for races in chosen for race in races(data)]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
