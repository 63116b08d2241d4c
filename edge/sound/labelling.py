"""Labels for passages, streams and files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipehark.edge.classifier import NO_LEAK, UNKNOWN, Classifier
from pipehark.edge.detector import conform_to, open_for
from pipehark.edge.model import Model
from pipehark.edge.sound.features import passage_features
from pipehark.edge.sound.front import SoundFront
from pipehark.edge.sound.passages import cut_passages
from pipehark.errors import InputError, ModelError
from pipehark.hardware.stream import Block, Floats


@dataclass(frozen=True)
class WindowLabel:
    """`time_s` is that of the window's last sample."""

    time_s: float
    label: str
    confidence: float


@dataclass(frozen=True)
class FileLabel:
    """`confidence` is the label's share of the windows' votes."""

    source: str
    label: str
    confidence: float
    windows: tuple[WindowLabel, ...]
    notes: tuple[str, ...]


def sound_front(model: Model) -> SoundFront:
    if not isinstance(model.front, SoundFront):
        raise ModelError("this needs a hydrophone model, and this one was trained on pressure")
    return model.front


def classifier_of(model: Model) -> Classifier:
    if model.classifier is None:
        raise ModelError("the model has no classes: make one with `pipehark train --labels`, or use `pipehark detect`")
    return model.classifier


def passage_votes(model: Model, windows: Floats) -> Floats:
    """`Classifier.votes` for the windows of one passage."""
    classifier = classifier_of(model)
    return classifier.votes(passage_features(windows, names=classifier.feature_names, rate_hz=model.rate_hz))


def name_leak(model: Model, windows: Floats) -> tuple[str, float | None]:
    """The class of a passage that has alarmed. If the classifier hears no leak in it, it is of a kind never taught."""
    label, confidence = classifier_of(model).verdict(passage_votes(model, windows).sum(axis=0))
    return (UNKNOWN, None) if label == NO_LEAK else (label, confidence)


def stream_votes(model: Model, blocks: Iterable[Block]) -> Iterator[tuple[np.ndarray, Floats]]:
    """For each passage, its windows' last samples and their votes.

    No passage depends on another, so a gap-free stream may be split at any multiple of `front.passage_samples`.
    """
    front = sound_front(model)
    for ends, windows in cut_passages(blocks, window=front.window_samples, passage=front.passage_windows):
        yield ends, passage_votes(model, windows)


def classify_file(model: Model, path: str | Path, *, rate_hz: float | None = None, windows: bool = False) -> FileLabel:
    """One label for a recording of any length and, if `windows`, one for each window."""
    classifier = classifier_of(model)
    total, each = np.zeros(len(classifier.labels) + 1), []
    with conform_to(model, open_for(model, path, rate_hz)) as source:
        for ends, votes in stream_votes(model, source):
            total += votes.sum(axis=0)
            if windows:
                times_s = (ends / model.rate_hz).round(6).tolist()
                each += [WindowLabel(at, *classifier.verdict(vote)) for at, vote in zip(times_s, votes, strict=True)]
    if not total.any():
        least_s = sound_front(model).window_samples / 2 / model.rate_hz
        raise InputError(f"{path}: too short to classify: this model needs {least_s:.3g} s of unbroken sound")
    return FileLabel(str(path), *classifier.verdict(total), tuple(each), tuple(source.notes))
