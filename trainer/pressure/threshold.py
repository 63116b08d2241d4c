"""The cascade over the default features, and its threshold from held-out time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipehark.edge.latch import LatchRule
from pipehark.edge.novelty import Novelty
from pipehark.edge.pressure.evidence import FLOOR
from pipehark.edge.pressure.front import FEATURE_NAMES
from pipehark.hardware.stream import Floats
from pipehark.trainer.budget import DAY_S, Calibration, calibrate, count_alarms, held_out_scores, poisson_upper
from pipehark.trainer.estimators.novelty import NoveltyChain

ODD = 1.5  # a leak-free window with a feature above this is an event that nothing explained, and no noise
_ODD_MARGIN = 1.25
_WIDTH = 4.0


def fit_cascade(
    stretches: Sequence[Floats], *, hop_s: float, hops_a_beat: int, false_alarms_per_day: float
) -> tuple[Novelty, Calibration]:
    """`stretches` are features from held-out relations, shaped (windows, features)."""
    rows = np.concatenate(stretches)
    odd = rows.max(axis=1) > ODD
    novelty = _fit(rows)
    rule = LatchRule(clear_after=16 * hops_a_beat)
    scores = held_out_scores(stretches, lambda part: _fit(part).score, guard=rule.clear_after)
    # The features' own bars already meet the budget in Gaussian noise, so nothing below them may alarm.
    floor = float(np.median(novelty.score(np.maximum(FLOOR, np.eye(len(FEATURE_NAMES))))))
    floor = max(floor, _ODD_MARGIN * float(novelty.score(rows[odd]).max(initial=0)))
    # The user called the odd events normal, so the spheres hold them; but they say nothing of the noise's tail.
    near_odd = np.convolve(odd, np.ones(2 * rule.clear_after + 1))[rule.clear_after :][: len(odd)] > 0
    cuts = np.cumsum([len(part) for part in scores])[:-1]
    # Squares of Gaussian peaks have the exponential tail that calibration extrapolates.
    squares = np.split(np.where(near_odd, 0, np.concatenate(scores)) ** 2, cuts)
    found = calibrate(squares, hop_s=hop_s, rule=rule, false_alarms_per_day=false_alarms_per_day, floor=floor**2)
    threshold = max(found.threshold**0.5, 1.02 * float(novelty.score(rows[near_odd]).max(initial=0)))
    alarms = count_alarms(scores, rule, threshold)
    return novelty, replace(
        found,
        threshold=threshold,
        highest_score=float(np.concatenate(scores).max()),
        held_out_alarms=alarms,
        proven_per_day=max(found.proven_per_day, float(poisson_upper(alarms)) * DAY_S / found.held_out_s),
    )


def _fit(rows: Floats) -> Novelty:
    """Noise is one cloud. Cutting it into several spheres would only reach further towards leaks."""
    modes = None if rows.max() > ODD else 1
    chain = NoveltyChain(
        centre=FLOOR, scale=1, kpca_width=_WIDTH, svdd_width=_WIDTH, min_radius=1 - FLOOR, n_modes=modes
    )
    return chain.fit(rows).freeze(FEATURE_NAMES)
