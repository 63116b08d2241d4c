"""Replaying each quarter of the training time through relations fitted to the other three."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from pipehark.edge.dsp.fixed import Int64s
from pipehark.edge.pressure.front import PhysicsFront
from pipehark.trainer.pressure.episodes import Study
from pipehark.trainer.pressure.origins import OriginFit

FOLDS = 4
_FEWEST_LEFT = 3  # fewer episodes than this make a relation that says nothing about the final one
_LONGEST_PIECE = 1 << 16


class Piece(NamedTuple):
    """Part of a stretch. `ticks` begin at tick `offset`; the first `lead_in` of them only warm the relations up."""

    fold: int
    stretch: int
    offset: int
    lead_in: int
    ticks: Int64s


class Folds:
    def __init__(self, study: Study, origins: Sequence[OriginFit]) -> None:
        timing = study.front.timing
        starts = np.cumsum([0, *map(len, study.ticks)])
        cuts = np.linspace(0, starts[-1], FOLDS + 1).astype(int)
        warm_up = int(timing.spans().max()) + timing.memory + 16 * timing.beat
        self.pieces = []
        for stretch, ticks in enumerate(study.ticks):
            for fold in range(FOLDS):
                begin, end = np.clip(cuts[fold : fold + 2] - starts[stretch], 0, len(ticks)).tolist()
                for first in range(begin, end, _LONGEST_PIECE):
                    offset = max(0, first - warm_up) // timing.hop * timing.hop
                    part = ticks[offset : min(end, first + _LONGEST_PIECE)]
                    self.pieces.append(Piece(fold, stretch, offset, first - offset, part))
        self._taps = []
        for fold in range(FOLDS):
            held = [
                one
                for one in study.episodes
                if starts[one.stretch] + one.stop > cuts[fold] and starts[one.stretch] + one.first < cuts[fold + 1]
            ]
            taps = []
            for index, origin in enumerate(origins):
                left = sum(one.origin == index and one.plain and one not in held for one in study.episodes)
                taps += [(fit.fit(without=held) if left >= _FEWEST_LEFT else fit.relation).taps for fit in origin.fits]
            self._taps.append(taps)

    def replay(self, front: PhysicsFront) -> Iterator[tuple[Piece, PhysicsFront]]:
        """Each piece, with `front` as it would be had that fold's operations never been recorded."""
        for piece in self.pieces:
            taps = iter(self._taps[piece.fold])
            origins = tuple(
                replace(origin, relations=tuple(replace(one, taps=next(taps, one.taps)) for one in origin.relations))
                for origin in front.origins
            )
            yield piece, replace(front, origins=origins)
