"""Compile every kernel ahead of its first use."""

import importlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import numpy as np

from pipehark import edge
from pipehark.edge.dsp.fixed import Floats

Exercise = Callable[[Floats], list[np.ndarray]]


def modules_with(line: str) -> list[ModuleType]:
    """The edge's modules in which a line starts so. The rest, some of which need extras, are not imported."""
    root = Path(edge.__file__).parent
    paths = [path for path in sorted(root.rglob("*.py")) if f"\n{line}" in path.read_text(encoding="utf-8")]
    names = [".".join(path.relative_to(root).with_suffix("").parts) for path in paths]
    return [importlib.import_module(f"{edge.__name__}.{name}") for name in names]


def exercises() -> dict[str, Exercise]:
    """Each module's `exercise(windows)`, which runs its kernels on float windows (windows, samples) for their results.

    Defining that function is all it takes to be compiled at install time and compared between processors.
    """
    return {module.__name__: module.exercise for module in modules_with("def exercise(")}


def compile_all() -> None:
    """Compile and store whatever is not stored already."""
    windows = np.random.default_rng(0).standard_normal((2, 401))  # a prime length takes the transform's longest path
    for exercise in exercises().values():
        exercise(windows)
