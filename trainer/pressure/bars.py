"""How large each residual may be without a leak: its noise in quiet times, plus its error during operations."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from scipy.optimize import linprog
from scipy.signal import correlate
from scipy.stats import norm

from pipehark.edge.pressure.early_front import WINDOW_BEATS
from pipehark.edge.pressure.front import SLOW, PhysicsFront, Relation
from pipehark.edge.pressure.ledger import Ledger
from pipehark.hardware.recording import true_runs
from pipehark.hardware.stream import Floats
from pipehark.trainer.pressure.episodes import Study, at_least_real, measured_stops, touches
from pipehark.trainer.pressure.folds import Folds

SAFETY = 1.5
_ABOVE_WORST = 1.15
_NOISE_SPREADS = 4.0
_ACTIVE_SPREADS = 10.0
_LEAST_FLUX_SHARE = 0.2  # a front sharper than any in training is blurred by the ticks, and errs by this much
_LEAST_SLOW_SHARE = 0.05
_MOST_CONSTRAINTS = 500


def safety(operations: int) -> float:
    """By how much the next operation's error may pass the worst of so many held out."""
    return SAFETY + min(1.0, 15 / max(1, operations))


def with_relations(front: PhysicsFront, relations: Sequence[Relation]) -> PhysicsFront:
    given = iter(relations)
    origins = (replace(origin, relations=tuple(next(given) for _ in origin.relations)) for origin in front.origins)
    return replace(front, origins=tuple(origins))


def fit_bars(study: Study, folds: Folds, front: PhysicsFront, ticks_between_alarms: float) -> PhysicsFront:
    """Gaussian noise would pass some bar once in `ticks_between_alarms`; calibration checks that on the real noise."""
    timing, relations = front.timing, front.relations
    if not relations:
        return front
    spans, scales = timing.spans(), np.array(timing.scales)
    owners = [index for index, origin in enumerate(front.origins) for _ in origin.relations]
    contrasts, activities, quiets, owns, residuals = [], [], [], [], []
    for piece, held_out in folds.replay(front):
        ledger = Ledger(timing, held_out.relations)
        ledger.feed(piece.ticks)
        warm_up = timing.memory if relations[0].driver is not None else 0
        stops = measured_stops(study, max(piece.lead_in, warm_up + spans[0]), len(piece.ticks))
        found, reach = ledger.contrasts(stops), spans + warm_up
        whole, quiet = stops >= reach[:, None], study.quiet(piece.stretch)
        contrasts.append(found.residuals.astype(np.float32))
        activities.append(found.activity.astype(np.float32))
        quiets.append(whole & ~touches(~quiet, stops + piece.offset, spans))
        foreign = [
            [one for one in study.episodes if one.origin != own and (one.plain or one.origin is not None)]
            for own in range(len(front.origins))
        ]
        owns.append(
            [whole & ~touches(study.within(piece.stretch, one), stops + piece.offset, reach) for one in foreign]
        )
        first = max(piece.lead_in, warm_up, 1)
        for begin, end in true_runs(quiet[piece.offset + first : piece.offset + len(piece.ticks)]):
            residuals.append(ledger.residuals(first + begin, first + end))
    contrast, activity, quiet, own = (np.concatenate(part, axis=-1) for part in (contrasts, activities, quiets, owns))
    limit = norm.isf(np.minimum(1e-3, scales / (ticks_between_alarms * len(scales) * len(relations))))
    fitted = []
    for row, (relation, owner) in enumerate(zip(relations, owners, strict=True)):
        noise = np.array(
            [_noise(contrast[row, s, quiet[s]], front.spread[relation.follower, s]) for s in range(len(scales))]
        )
        noise = at_least_real(noise, timing)
        shares = np.zeros_like(relation.shares)
        count = sum(one.plain and one.origin == owner for one in study.episodes)
        quiet_flux = np.array(
            [np.quantile(np.r_[0, flux[still]], 0.9) for flux, still in zip(activity[row, 0], quiet, strict=True)]
        )
        if relation.driver is not None:
            for scale, chosen in enumerate(own[owner]):
                active = chosen & (
                    activity[row, 1:3, scale].max(axis=0) > _ACTIVE_SPREADS * study.wander[relation.driver]
                )
                error = np.abs(contrast[row, scale, active]) - _NOISE_SPREADS * noise[scale]
                terms = activity[row, :, scale][:, active].T
                terms[:, 0] = np.maximum(terms[:, 0] - quiet_flux[scale], 0)
                shares[scale] = safety(count) * envelope(terms, error)
            shares[:, 0] = np.maximum(shares[:, 0], _LEAST_FLUX_SHARE)
            # Short recordings end before an operation has passed through a slow window.
            slow = timing.kinds() == SLOW
            shares[slow, 1] = np.maximum(shares[slow, 1], _LEAST_SLOW_SHARE * relation.gain)
            # A few operations cannot show how the next will differ.
            shares[:, 1:3] += relation.gain * 0.5 / max(1, count) ** 1.5
        else:
            noise = _with_wander(noise, scales, timing.beat)
        # Real noise has heavier tails than Gaussian: stay above the worst that was seen.
        relation = replace(relation, shares=shares, quiet_flux=quiet_flux)
        beyond = -contrast[row] - relation.error(activity[row])
        bar = np.maximum(limit * noise, _ABOVE_WORST * np.max(beyond, axis=1, where=own[owner], initial=0))
        steps = np.concatenate([np.zeros(1), *(np.abs(np.diff(part[:, row])) for part in residuals)])
        covariance = _covariance([part[:, row] for part in residuals], WINDOW_BEATS * timing.beat, noise[0])
        fitted.append(
            replace(
                relation,
                roughness=max(8.0, float(steps.mean())),
                bar=bar,
                covariance=covariance if relation.resolved else relation.covariance,
            )
        )
    return with_relations(front, fitted)


def _noise(quiet: Floats, otherwise: float) -> float:
    return float(np.sqrt(np.mean(np.square(quiet, dtype=np.float64)))) if len(quiet) > 20 else otherwise


def _with_wander(noise: Floats, scales: np.ndarray, beat: int) -> Floats:
    """With no relation to cancel it, the plant's own wander counts at every scale.

    A pump or a supply that drifts by so much in half a minute can also do it at once, and more at another setting.
    """
    white = noise[0] * np.sqrt(scales[0] / scales)
    wander = np.where(noise > 2 * white, np.sqrt(np.abs(noise**2 - white**2)), 0)[scales <= 16 * beat].max()
    return np.maximum(noise, SAFETY * wander)


def envelope(activity: np.ndarray, error: Floats) -> Floats:
    """The shares of each activity that cover every error and add least to the bar in a modest move at a usual pressure.

    The last two activities are the first ones times the move's size, and times an unusual level.
    """
    over = np.flatnonzero(error > 0)
    if not len(over):
        return np.zeros(activity.shape[1])
    factors = activity[:, -2:] / activity[:, :-2].sum(axis=1, keepdims=True)
    modest = (factors <= np.quantile(factors, 0.6, axis=0)).all(axis=1)
    usual = activity[modest].mean(axis=0, dtype=np.float64) + 1e-6 * activity.mean(axis=0, dtype=np.float64) + 1e-9
    covers = activity[over] / usual / error[over, None]
    hardest = np.unique([np.argsort(column)[:_MOST_CONSTRAINTS] for column in (*covers.T, covers.sum(axis=1))])
    return linprog(np.ones(len(usual)), A_ub=-covers[hardest], b_ub=-np.ones(len(hardest))).x / usual


def _covariance(quiet: Sequence[Floats], length: int, noise: float) -> np.ndarray:
    """By lag. Summing whole periodograms keeps it positive definite."""
    total, count = np.zeros(length), 0
    for run in quiet:
        for part in np.array_split(run, max(1, len(run) // (4 * length))):
            if len(part) >= length:
                total += correlate(part - part.mean(), part - part.mean())[len(part) - 1 :][:length]
                count += len(part)
    covariance = total / max(1, count)
    # White noise stands in for what so few ticks cannot show.
    covariance[0] += noise**2 * (0.02 + 2 * length / (length + count))
    return covariance.astype(np.float32)
