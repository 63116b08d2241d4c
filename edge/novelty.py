"""Scaling, KPCA and the cascade of spheres, frozen into plain arrays and scored in float64.

For one row of features x:

    z = clip((x - centre) / scale, +-FAR), and FAR where that is not finite
    v[j] = expm1(-|z - basis[j]|^2 / (2 width^2))                      the kernel, less one
    c = v @ weights + offset                                           the components, in z's units
    lost = max(usual_loss, width^2 (kernel_mean - 2 mean(v)) - |c|^2)  the squared reconstruction error
    beyond = max(0, |z - mean(basis)| - reach)                         where the kernel has saturated
    p = [c, sqrt(error_weight lost + beyond^2)] * gain
    depth = -log(sum_i alpha[i] exp(-gamma |p - support[i]|^2))        for each sphere
    score = min over spheres of sqrt(max(0, depth - core) / (level - core))

A Gaussian KPCA sends far outliers back to the middle of its components. The last coordinate of p holds what they
lose there, and the logarithm undoes the spheres' own saturation, so the score keeps growing with distance.
"""

import msgspec
import numpy as np

from pipehark.edge.events import Driver
from pipehark.hardware.stream import Floats

FAR = 1e9
_ROWS_AT_ONCE = 512  # keeps the kernel matrices in the processor's cache
_DRIVERS = 3


def squared_distances(rows: np.ndarray, points: np.ndarray) -> Floats:
    """Every row's squared distance from every point, shaped (rows, points)."""
    points = np.asarray(points, dtype=np.float64)
    squares = rows @ (-2 * points.T)
    squares += np.einsum("ij,ij->i", rows, rows)[:, None]
    squares += np.einsum("ij,ij->i", points, points)
    return np.maximum(squares, 0, out=squares)


class Projection(msgspec.Struct, frozen=True, kw_only=True):
    """Kernel principal components (the pressure paper's Eq. 4 to 8), and what they leave out."""

    basis: np.ndarray
    width: float
    weights: np.ndarray
    offset: np.ndarray
    kernel_mean: float
    reach: float
    usual_loss: float = 0.0
    error_weight: float = 1.0

    def apply(self, scaled: Floats) -> Floats:
        """The components of each row and, as one more column, its reconstruction error."""
        kernel = np.expm1(squared_distances(scaled, self.basis) * (-0.5 / self.width**2))
        components = kernel @ self.weights.astype(np.float64) + self.offset
        lost = self.width**2 * (self.kernel_mean - 2 * kernel.mean(axis=1)) - (components**2).sum(axis=1)
        beyond = np.linalg.norm(scaled - self.basis.mean(axis=0, dtype=np.float64), axis=1) - self.reach
        error = np.sqrt(self.error_weight * np.maximum(lost, self.usual_loss) + np.maximum(beyond, 0) ** 2)
        return np.column_stack([components, error])


class Sphere(msgspec.Struct, frozen=True, kw_only=True):
    """One SVDD. `alpha` sums to 1, `level` is the depth of its boundary and `core` that of its middle."""

    support: np.ndarray
    alpha: np.ndarray
    gamma: float
    level: float
    core: float = 0.0

    def depth(self, points: Floats) -> Floats:
        """Minus the logarithm of the kernel sum. It rises and falls with the paper's distance, Eq. 13."""
        squares = squared_distances(points, self.support)
        nearest = squares.min(axis=1)
        squares -= nearest[:, None]
        squares *= -self.gamma
        return self.gamma * nearest - np.log(np.exp(squares, out=squares) @ self.alpha)

    def score(self, points: Floats) -> Floats:
        """1 on the boundary and, far from it, proportional to distance."""
        return np.sqrt(np.maximum(self.depth(points) - self.core, 0) / (self.level - self.core))


def first_holding(scores: Floats) -> np.ndarray:
    """The cascade, on scores shaped (rows, spheres): the first sphere that holds each row, or else the nearest."""
    return np.maximum(scores, 1).argmin(axis=1)


class Novelty(msgspec.Struct, frozen=True, kw_only=True):
    """How unlike leak-free data a window is: below 1 inside a sphere, above 1 outside them all.

    There is one sphere for each operating mode, the commonest first. `mode_share` is each mode's share of the
    training windows; `mode_mean` and `mode_spread`, shaped (modes, features), describe it in scaled features.
    """

    feature_names: tuple[str, ...]
    centre: np.ndarray
    scale: np.ndarray
    projection: Projection
    gain: np.ndarray
    spheres: tuple[Sphere, ...]
    mode_share: np.ndarray
    mode_mean: np.ndarray
    mode_spread: np.ndarray

    def score(self, features: Floats) -> Floats:
        """One finite score for each row of (windows, features). A NaN or infinite feature scores very high."""
        scores = np.empty(len(features))
        for first in range(0, len(features), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            scores[rows] = self.sphere_scores(self.project(features[rows])).min(axis=1)
        return scores

    def explain(self, row: Floats) -> tuple[int, tuple[Driver, ...]]:
        """One window's mode, counted from 0, and the features furthest from that mode's usual values."""
        rows = np.reshape(row, (1, -1))
        mode = int(first_holding(self.sphere_scores(self.project(rows)))[0])
        deviation = (self._scaled(rows)[0] - self.mode_mean[mode]) / self.mode_spread[mode]
        furthest = np.argsort(-np.abs(deviation), kind="stable")[:_DRIVERS]
        return mode, tuple(Driver(self.feature_names[i], round(float(deviation[i]), 2)) for i in furthest)

    def project(self, features: Floats) -> Floats:
        """The points that the spheres see."""
        return self.projection.apply(self._scaled(features)) * self.gain

    def sphere_scores(self, points: Floats) -> Floats:
        """Projected points against each sphere, shaped (points, spheres)."""
        return np.column_stack([sphere.score(points) for sphere in self.spheres])

    def _scaled(self, features: Floats) -> Floats:
        with np.errstate(over="ignore"):
            scaled = (np.asarray(features, dtype=np.float64) - self.centre) / self.scale
        return np.where(np.isfinite(scaled), np.clip(scaled, -FAR, FAR), FAR)
