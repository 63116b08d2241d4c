"""Compile every kernel ahead of its first use."""

import importlib
import pkgutil
from collections.abc import Callable

import numpy as np

from pipehark.edge import dsp
from pipehark.edge.dsp.fixed import Floats

Exercise = Callable[[Floats], list[np.ndarray]]


def exercises() -> dict[str, Exercise]:
    """Each module's `exercise(windows)`, which runs its kernels on float windows (windows, samples) for their results.

    Defining that function is all it takes to be compiled at install time and compared between processors.
    """
    names = sorted(module.name for module in pkgutil.iter_modules(dsp.__path__))
    modules = {name: importlib.import_module(f"{dsp.__name__}.{name}") for name in names}
    return {name: module.exercise for name, module in modules.items() if hasattr(module, "exercise")}


def compile_all() -> None:
    """Compile and store whatever is not stored already."""
    windows = np.random.default_rng(0).standard_normal((2, 400))
    for exercise in exercises().values():
        exercise(windows)
