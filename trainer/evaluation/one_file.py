"""All the work on one recording, as a pure function that can run in another process."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from pipehark.edge.detector import conform_to, open_for
from pipehark.edge.model import Model
from pipehark.errors import InputError
from pipehark.hardware.stream import ArraySource, Block, Floats
from pipehark.trainer.evaluation.cases import Case
from pipehark.trainer.evaluation.conditions import conditions_for
from pipehark.trainer.evaluation.injection import choose_sites, cut_excerpts, inject
from pipehark.trainer.evaluation.replay import Replay, replay
from pipehark.trainer.fingerprint import HEAD_SAMPLES, fingerprint


@dataclass(frozen=True)
class Job:
    """`sites` is how many places to inject leaks at."""

    model: Model
    case: Case
    sites: int
    seed: tuple[int, int]
    rate_hz: float | None = None


@dataclass(frozen=True)
class FileResult:
    """`answer` is the classifier's label, for a file that has a true one."""

    case: Case
    recorded: Replay
    injected: list[Replay] = field(default_factory=list)
    answer: str | None = None
    trained_on: bool = False
    notes: list[str] = field(default_factory=list)


def evaluate_file(job: Job) -> FileResult | InputError:
    """A bad file is returned, not raised, so that it loses no other file's result."""
    try:
        return _evaluate(job)
    except InputError as error:
        return error
    except OSError as error:
        return InputError(f"{job.case.path}: {error.strerror or error}")


def _evaluate(job: Job) -> FileResult:
    model, case, name = job.model, job.case, str(job.case.path)
    rng, conditions = np.random.default_rng(job.seed), conditions_for(model)
    head: list[Floats] = []
    with conform_to(model, open_for(model, case.path, job.rate_hz)) as source:
        recorded = replay(name, model, _keeping_head(source, head), case.leaks, conditions, rng)
    end_s = recorded.spans[-1][1] / model.rate_hz if recorded.spans else 0.0
    if case.leaks and case.leaks[-1].onset_s >= end_s:
        raise InputError(f"{name}: its leak is to begin at {case.leaks[-1].onset_s:g} s, but it ends at {end_s:g} s")
    injected = []
    if sites := choose_sites(model, recorded, job.sites, rng):
        with conform_to(model, open_for(model, case.path, job.rate_hz)) as again:
            for site, excerpt in cut_excerpts(again, sites):
                for leak, samples in inject(model, site, excerpt, rng):
                    blocks = (
                        Block(block.samples, site.start + block.start) for block in ArraySource(source.info, samples)
                    )
                    injected.append(replay(name, model, blocks, (leak,), conditions, rng))
    answer = None
    if case.label is not None and model.classifier is not None:
        from pipehark.edge.sound.labelling import classify_file

        answer = classify_file(model, case.path, rate_hz=job.rate_hz).label
    trained_on = bool(head) and fingerprint(np.concatenate(head)) in model.figures.get("trained_on", "").split()
    return FileResult(case, recorded, injected, answer, trained_on, list(source.notes))


def _keeping_head(blocks: Iterable[Block], head: list[Floats]) -> Iterator[Block]:
    for block in blocks:
        if sum(map(len, head)) < HEAD_SAMPLES:
            head.append(block.samples[np.isfinite(block.samples).all(axis=1)][:HEAD_SAMPLES])
        yield block
