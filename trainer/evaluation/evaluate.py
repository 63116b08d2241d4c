"""Evaluating a model on recordings."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipehark.edge.model import Model
from pipehark.errors import InputError
from pipehark.trainer.evaluation.cases import gather_cases
from pipehark.trainer.evaluation.conditions import conditions_for
from pipehark.trainer.evaluation.one_file import FileResult, Job, evaluate_file
from pipehark.trainer.evaluation.report import Report, build_report
from pipehark.trainer.options import Progress, silent

INJECTION_SITES = 16
Mapper = Callable[[Callable[[Job], FileResult | InputError], list[Job]], Iterable[FileResult | InputError]]


@dataclass(frozen=True)
class Evaluation:
    """`report` holds the figures, and `results` what the plots are drawn from."""

    model: Model
    report: Report
    results: list[FileResult]


def evaluate(
    model: Model,
    paths: Sequence[str | Path] = (),
    *,
    leaks: Path | None = None,
    labels: Path | None = None,
    rate_hz: float | None = None,
    seed: int = 0,
    progress: Progress = silent,
    mapper: Mapper = map,
) -> Evaluation:
    """Replay files or folders, leak-free except as the tables `leaks` and `labels` say. With no leak, inject some.

    `mapper` is `map`, or one that keeps the order and uses more cores; the result is the same.
    """
    if seed < 0:
        raise InputError(f"the seed must not be negative, as {seed} is")
    cases = gather_cases(paths, leaks=leaks, labels=labels)
    if not cases and (paths or "cross_validation" not in model.figures):
        raise InputError(f"{', '.join(map(str, paths)) or 'evaluate'}: no recordings to evaluate on")
    sites = np.zeros(len(cases), dtype=int)
    if cases and not any(case.leaks for case in cases):
        np.add.at(sites, np.resize(np.random.default_rng(seed).permutation(len(cases)), INJECTION_SITES), 1)
    jobs = [Job(model, case, int(sites[index]), (seed, index), rate_hz) for index, case in enumerate(cases)]
    results, errors = [], []
    progress(f"Replaying each recording in {len(conditions_for(model))} ways, each about as long as `detect` takes")
    for done, result in enumerate(mapper(evaluate_file, jobs), 1):
        if isinstance(result, InputError):
            errors.append(result)
        else:
            results.append(result)
        if done * 10 // len(jobs) > (done - 1) * 10 // len(jobs):
            progress(f"Replayed {done} of {len(jobs)} recordings")
    if errors and not results:
        raise errors[0]
    return Evaluation(model, build_report(model, results, [str(error) for error in errors]), results)
