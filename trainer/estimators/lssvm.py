"""The least-squares support vector machine of the hydrophone paper's section 3.5, for any number of classes."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from pipehark.edge.classifier import gaussian_kernel
from pipehark.hardware.stream import Floats

# Weaker directions of the kernel matrix would need coefficients too large to store in float32.
_LEAST_EIGENVALUE = 1e-7


class LSSVM(ClassifierMixin, BaseEstimator):
    """Each class against the rest, with the kernel exp(-squared distance / `sigma2`) and the penalty `c`.

    With at most `max_supports` rows this solves Eq. 20, with targets 1 and 0 in place of 1 and -1. With more, every
    row still counts in the loss but only some carry a coefficient (a fixed-size LSSVM), which bounds the model.
    """

    def __init__(self, c: float = 16.0, sigma2: float = 0.05, max_supports: int = 320) -> None:
        self.c = c
        self.sigma2 = sigma2
        self.max_supports = max_supports

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        rows, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        weight = np.ones(len(rows)) if sample_weight is None else np.asarray(sample_weight, np.float64)
        self.supports_ = rows[_spread_over_classes(codes, self.max_supports)]

        # In these coordinates the kernel is a dot product, and Eq. 18 is ridge regression with a free bias.
        values, vectors = np.linalg.eigh(self._kernel(self.supports_))
        kept = values > _LEAST_EIGENVALUE * values[-1]
        basis = vectors[:, kept] / np.sqrt(values[kept])
        mapped, targets = self._kernel(rows) @ basis, np.eye(len(self.classes_))[codes]
        middle, share = weight @ mapped / weight.sum(), weight @ targets / weight.sum()
        mapped -= middle
        weighted = mapped.T * weight
        slopes = np.linalg.solve(weighted @ mapped + np.eye(len(middle)) / self.c, weighted @ (targets - share))
        self.dual_coef_, self.intercept_ = basis @ slopes, share - middle @ slopes
        return self

    def class_scores(self, X: ArrayLike) -> Floats:
        """Shaped (rows, classes), for two classes too."""
        check_is_fitted(self)
        return self._kernel(validate_data(self, X, dtype=np.float64, reset=False)) @ self.dual_coef_ + self.intercept_

    def decision_function(self, X: ArrayLike) -> Floats:
        scores = self.class_scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        best = self.class_scores(X).argmax(axis=1)
        return self.classes_[best]

    def _kernel(self, rows: Floats) -> Floats:
        return gaussian_kernel(rows / np.sqrt(self.sigma2), self.supports_ / np.sqrt(self.sigma2))


def _spread_over_classes(codes: np.ndarray, limit: int) -> np.ndarray:
    """Up to `limit` row numbers, taken from each class in turn."""
    rng = np.random.default_rng(0)
    turn = np.empty(len(codes), int)
    for code, count in enumerate(np.bincount(codes)):
        turn[codes == code] = rng.permutation(count)
    return np.sort(np.argsort(turn, kind="stable")[:limit])
