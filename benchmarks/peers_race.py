"""Timing us and the peers on one set of windows."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Pipeline = Callable[[np.ndarray], np.ndarray]

_TURNS = 3
_LEAST_TURN_S = 0.1


@dataclass(frozen=True, kw_only=True)
class Race:
    """Pipelines take (windows, samples) and score them. `checks` says what was compared, and whether it agreed."""

    title: str
    windows: np.ndarray
    checks: dict[str, bool]
    ours: Pipeline
    peers: dict[str, Pipeline]
    target: int

    def run(self) -> bool:
        print(f"{self.title}: {len(self.windows)} windows of {self.windows.shape[1]} samples")
        for check, agreed in self.checks.items():
            print(f"  {'agree ' if agreed else 'DIFFER'}  {check}")
        if not all(self.checks.values()):
            return False
        ours = {
            "pipehark": self.ours,
            "pipehark, one call a window": lambda windows: np.vstack([self.ours(x[None]) for x in windows]),
        }
        times_s = self._best_times_s(self.peers | ours)
        best_peer_s = min(times_s[name] for name in self.peers)
        for name, time_s in times_s.items():
            ratio = f"{best_peer_s / time_s:5.0f} times the best peer" if name in ours else ""
            print(f"  {name:30}{1000 * time_s:9.3f} ms a window {ratio}")
        met = all(best_peer_s / times_s[name] >= self.target for name in ours)
        print(f"  {'met' if met else 'MISSED'}: {self.target} times, in a batch and with one call a window", flush=True)
        return met

    def _best_times_s(self, pipelines: dict[str, Pipeline]) -> dict[str, float]:
        for pipeline in pipelines.values():
            pipeline(self.windows[:1])
        turns = [[self._time_s(pipeline) for pipeline in pipelines.values()] for _ in range(_TURNS)]
        return dict(zip(pipelines, np.min(turns, axis=0), strict=True))

    def _time_s(self, pipeline: Pipeline) -> float:
        start_s, done = time.process_time(), 0
        while (spent_s := time.process_time() - start_s) < _LEAST_TURN_S:
            done += len(pipeline(self.windows))
        return spent_s / done


def cut(recordings: list[np.ndarray], *, count: int, length: int, seed: int) -> np.ndarray:
    """Windows from random places, taking the recordings in turn."""
    rng = np.random.default_rng(seed)
    turns = [recordings[i * len(recordings) // count] for i in range(count)]
    return np.array([x[rng.integers(len(x) - length + 1) :][:length] for x in turns])


def worst_error(found: np.ndarray, expected: np.ndarray) -> float:
    """The largest error in any column, as a share of that column's largest value."""
    return float((np.abs(found - expected).max(axis=0) / np.abs(expected).max(axis=0)).max())
