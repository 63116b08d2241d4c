"""What the training operations say about sizes, and about how far their fronts can seem to come early."""

import numpy as np
from msgspec.structs import replace
from scipy.stats import norm

from pipehark.edge.pressure.early_front import TESTS
from pipehark.edge.pressure.evidence import STEP_SPREADS, Evidence
from pipehark.edge.pressure.front import Origin, PhysicsFront
from pipehark.edge.pressure.steps import SHAPE_BEATS, step_shape
from pipehark.hardware.stream import Floats
from pipehark.trainer.pressure.bars import SAFETY, envelope, safety, with_relations
from pipehark.trainer.pressure.episodes import Study
from pipehark.trainer.pressure.folds import Folds

_FEWEST_SIZES = 8
_TAIL_SIZES = 10
_WIDEST_MARGIN = 2.5
_FRONT_TESTS = 7  # the tests of one front overlap; in simulated noise they amount to this many independent ones
_CLIP_STANDS_FOR_S = 900  # short clips are cut around operations, and would overstate how often those come
_FRONT_NOISE_SPREADS = 3.5


def fit_operations(
    study: Study, folds: Folds, front: PhysicsFront, ticks_between_alarms: float, tick_s: float
) -> PhysicsFront:
    if front.origins[0].sensor is None:
        return front
    timing, relations = front.timing, front.relations
    owners = [index for index, origin in enumerate(front.origins) for _ in origin.relations]
    sizes = {
        one: float(np.ptp(study.ticks[one.stretch][one.first : one.stop, front.origins[one.origin].sensor]))
        for one in study.episodes
        if one.origin is not None
    }
    largest = [max(size for one, size in sizes.items() if one.origin == index) for index in range(len(front.origins))]
    matches: list[list[Floats]] = [[] for _ in relations]
    for piece, held_out in folds.replay(front):
        evidence = Evidence(held_out)
        stops = evidence.take(piece.ticks)
        stops = stops[stops >= max(piece.lead_in, SHAPE_BEATS * timing.beat)]
        shape = step_shape(evidence.ledger, front, stops)
        for one in (one for one in sizes if one.stretch == piece.stretch):
            sensor = front.origins[one.origin or 0].sensor
            near = (stops + piece.offset >= one.first) & (stops + piece.offset < one.stop + timing.beat)
            # An operation that pauses looks, for a while, like a smaller one.
            step = near & shape.settled[sensor] & (np.abs(shape.spreads[sensor]) > STEP_SPREADS)
            sizes[one] = float(shape.size[sensor, step].min(initial=sizes[one]))
        own = [
            study.within(piece.stretch, [one for one in sizes if one.origin == index]) for index in range(len(largest))
        ]
        for row, index, found, expected in evidence.front_matches(stops, shape.began != 0, evidence.usable(stops)):
            if own[owners[row]][stops[index] + piece.offset - 1]:
                matches[row].append(np.column_stack([np.abs(found) - _FRONT_NOISE_SPREADS, expected]))
    # The chance that one operation may have of raising an alarm, if they go on as often as in training.
    covered = sum(max(len(ticks), _CLIP_STANDS_FOR_S / tick_s) for ticks in study.ticks)
    risk = min(1e-3, covered / (len(sizes) * ticks_between_alarms))
    front_bar = float(norm.isf(2 * risk / _FRONT_TESTS))  # only the half that fall are tested
    counts = np.bincount([one.origin or 0 for one in sizes])
    fitted = [
        replace(one, front_bar=front_bar, front_shares=_front_shares(row, counts[owner])) if one.resolved else one
        for one, row, owner in zip(relations, matches, owners, strict=True)
    ]
    origins = [
        _with_sizes(
            origin, np.array([size for one, size in sizes.items() if one.origin == index]), largest[index], risk
        )
        for index, origin in enumerate(with_relations(front, fitted).origins)
    ]
    return replace(front, origins=tuple(origins))


def _front_shares(matches: list[Floats], operations: int) -> Floats:
    """Shaped (TESTS, 3). Each match is shaped (TESTS, 4): what noise cannot explain, then what it may grow with."""
    by_test = np.reshape(matches, (len(matches), TESTS, 4)).transpose(1, 0, 2)
    shares = np.array([safety(operations) * envelope(test[:, 1:], test[:, 0]) for test in by_test])
    shares[:, 0] += 1 / operations**1.5
    return shares


def _with_sizes(origin: Origin, sizes: Floats, largest: float, risk: float) -> Origin:
    """A size far outside the recorded ones is no operation. Where delays show, relations judge the large ones."""
    smallest = float(sizes.min() / _margin(np.sort(sizes), risk)) if len(sizes) >= _FEWEST_SIZES else 0.0
    if any(one.resolved for one in origin.relations):
        return replace(origin, smallest=smallest)
    margin = _margin(np.sort(sizes)[::-1], risk) if len(sizes) >= _FEWEST_SIZES else SAFETY
    return replace(origin, smallest=smallest, largest=largest * min(margin, _WIDEST_MARGIN))


def _margin(ordered: Floats, risk: float) -> float:
    """The next size passes the first by this factor with probability `risk`, if log sizes tail off exponentially."""
    logs = np.log(ordered[: _TAIL_SIZES + 1].clip(1))
    beyond = abs(logs[-1] - logs[0]) * ((risk * (len(ordered) + 1)) ** (-1 / (len(logs) - 1)) - 1)
    return max(SAFETY, float(np.exp(beyond)))
