"""Learning how one sensor follows another during operations.

Between two sensors with no leak, the follower is the driver's wave one delay later, plus its own echo from the driver's
end two delays later, both shaped by whatever lies beyond it. So the fit reads the driver from just under one delay back
and the follower from just under two. Sooner than that, only a leak can bring news.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from numpy.lib.stride_tricks import sliding_window_view

from pipehark.edge.dsp.fixed import Floats, Int64s
from pipehark.edge.dsp.relation import AXIS_BITS, MAX_TAP, TAP_BITS, state_steps
from pipehark.edge.pressure.front import ACTIVITIES, Relation
from pipehark.trainer.pressure.episodes import Episode, Study

_RIDGE = 10.0  # taps are of order 0.3
_MISFIT = 0.01  # of the follower's move: the weight of a large episode levels off here
_EPISODES_A_STATE = 6
_UNUSUAL_SPREADS = 4
_MOST_LAGS = 72
_MOST_EPISODES = 160


def blank_relation(study: Study, follower: int, driver: int | None = None, delay: float = 0.0) -> Relation:
    """Predicts no change, and has no bars yet."""
    scales = len(study.front.timing.scales)
    return Relation(
        follower=follower,
        driver=driver,
        delay=delay,
        taps=np.zeros((1, 2, 1), np.int32),
        centre=np.zeros(2, np.int64),
        axes=np.zeros((0, 2), np.int64),
        low=np.zeros(2),
        high=np.zeros(2),
        gain=0.0,
        roughness=1.0,
        bar=np.ones(scales),
        shares=np.zeros((scales, ACTIVITIES)),
        quiet_flux=np.zeros(scales),
        covariance=np.zeros(0, np.float32),
        front_bar=0.0,
        front_shares=np.zeros(0),
    )


def _at_usual_levels(ends: Floats) -> np.ndarray:
    """Which episodes to fit, from their first and last levels, shaped (episodes, 2, 2).

    A line with its pump off behaves so differently that fitting it would spoil the fit where the line mostly runs.
    """
    distance = np.abs(ends - np.median(ends, axis=(0, 1)))
    usual = (distance <= _UNUSUAL_SPREADS * 1.4826 * np.median(distance, axis=(0, 1))).all(axis=(1, 2))
    return usual if usual.sum() >= max(2 * _EPISODES_A_STATE, len(ends) / 2) else np.ones(len(ends), bool)


class RelationFit:
    """One pair of sensors over the episodes of one origin."""

    def __init__(self, study: Study, episodes: Sequence[Episode], *, driver: int, follower: int, delay: float) -> None:
        self._study, self._timing = study, study.front.timing
        blank = blank_relation(study, follower, driver, delay)
        self._channels = blank.channels
        pairs = [self._pair(episode) for episode in episodes]
        beat = self._timing.beat
        ends = np.array([[pair[:beat].mean(axis=0), pair[-beat:].mean(axis=0)] for pair in pairs])
        usual = _at_usual_levels(ends) if blank.resolved else np.ones(len(ends), bool)
        episodes = [episode for episode, keep in zip(episodes, usual, strict=True) if keep]
        centre, axes = self._states(ends[usual].reshape(-1, 2))
        self._blank = replace(
            blank,
            centre=centre,
            axes=axes,
            low=np.min([pair.min(axis=0) for pair in pairs], axis=0).astype(float),
            high=np.max([pair.max(axis=0) for pair in pairs], axis=0).astype(float),
            gain=float(np.median([np.ptp(pair[:, 1]) / max(1, int(np.ptp(pair[:, 0]))) for pair in pairs])),
        )
        lags = np.arange(4 * self._timing.beat)
        reads = [lags >= 0.8 * delay - 1, lags >= 1.8 * delay] if blank.resolved else [lags < len(lags) / 2, lags < 0]
        self._reads = np.array([reads] * (1 + len(axes))) & (lags < max(_MOST_LAGS, 4 * delay))
        self._noise = float(study.front.spread[follower, 0])
        # Taps are dimensionless, so the prior on them allows for the two sensors' different quanta.
        self._ridge = _RIDGE / np.array([max(1.0, self._blank.gain) ** 2, 1])[:, None] * self._reads
        self._episodes = list(episodes[:: 1 + len(episodes) // _MOST_EPISODES])
        self._scale = [np.hypot(self._noise, _MISFIT * np.ptp(self._pair(one)[:, 1])) for one in self._episodes]
        self.relation = self.fit()
        # Once more, with less weight on episodes that fit badly, such as two operations at once.
        self._scale = [max(scale, self.error(one)) for one, scale in zip(self._episodes, self._scale, strict=True)]
        self.relation = self.fit()

    def fit(self, *, without: Sequence[Episode] = ()) -> Relation:
        gram, moment = np.diag(self._ridge[self._reads]), np.zeros(self._reads.sum())
        for episode, scale in zip(self._episodes, self._scale, strict=True):
            if episode not in without:
                design, target = self._design(episode)
                gram += design.T @ design / scale**2
                moment += design.T @ target / scale**2
        taps = np.zeros(self._reads.shape)
        taps[self._reads] = np.linalg.solve(gram, moment).clip(-MAX_TAP, MAX_TAP)
        return replace(self._blank, taps=np.rint(taps * (1 << TAP_BITS)).astype(np.int32))

    def error(self, episode: Episode) -> float:
        design, target = self._design(episode)
        return float((target - design @ (self.relation.taps[self._reads] / (1 << TAP_BITS))).std())

    def relative_error(self, episode: Episode) -> float:
        """What is left beyond the noise, as a share of the follower's move."""
        return max(0.0, self.error(episode) - 2 * self._noise) / max(1.0, self._design(episode)[1].std())

    def misfit(self, episode: Episode) -> float:
        """Below 1 if the follower did as predicted, to within its noise or a quarter of its move."""
        quiet = self._study.wander[self._channels] * [self._blank.gain, 1]
        return self.error(episode) / np.hypot(1.5 * np.hypot(*quiet), self._design(episode)[1].std() / 4)

    def _pair(self, episode: Episode) -> Int64s:
        """The episode and the memory before it, which at a stretch's start is taken to have been level."""
        ticks = np.arange(episode.first - self._timing.memory, episode.stop).clip(0)
        return np.ascontiguousarray(self._study.ticks[episode.stretch][ticks][:, self._channels])

    def _design(self, episode: Episode) -> tuple[Floats, Floats]:
        steps = state_steps(self._pair(episode), self._blank.centre, self._blank.axes, self._timing.beat)
        # Fitting levels, not steps, gives weight to the slow response, on which small leaks are judged.
        levels, memory = steps.cumsum(axis=2).astype(np.float64), self._timing.memory
        lagged = sliding_window_view(levels, self._reads.shape[2], axis=2)[
            :, :, memory + 1 - self._reads.shape[2] :, ::-1
        ]
        design, target = lagged.transpose(2, 0, 1, 3)[:, self._reads], levels[0, 1, memory:]
        return design - design.mean(axis=0), target - target.mean()

    def _states(self, levels: Floats) -> tuple[Int64s, Int64s]:
        """The directions in which the pair's steady levels differ: the flow, and perhaps a pump's speed."""
        centre = levels.mean(axis=0)
        _, singular, directions = np.linalg.svd(levels - centre, full_matrices=False)
        spread = singular / np.sqrt(len(levels))
        noise = self._study.wander[self._channels]
        count = min(
            int(np.sum(spread > np.maximum(10 * np.abs(directions) @ noise, spread[0] / 20))),
            len(levels) // 2 // _EPISODES_A_STATE,
        )
        axes = directions[:count] / spread[:count, None] * (1 << AXIS_BITS)
        return np.rint(centre).astype(np.int64), np.rint(axes).astype(np.int64)
