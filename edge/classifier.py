"""Labels for windows of sound: a frozen LSSVM, and the limits beyond which the answer is `unknown`."""

import msgspec
import numpy as np

from pipehark.edge.dsp.distances import squared_distances
from pipehark.hardware.files.labels import NO_LEAK as NO_LEAK
from pipehark.hardware.stream import Floats

UNKNOWN = "unknown"


def gaussian_kernel(points: Floats, supports: Floats) -> Floats:
    """exp(-squared distance), shaped (points, supports)."""
    return np.exp(-squared_distances(points, supports))


def softmax(scores: Floats) -> Floats:
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


class Classifier(msgspec.Struct, frozen=True, kw_only=True):
    """Methods take features shaped (windows, len(feature_names)) and compute in float64.

    Selection, scaling and the kernel's width are all folded into `projection`.
    """

    feature_names: tuple[str, ...]
    labels: tuple[str, ...]
    centre: np.ndarray  # (features,): the middle of each feature's usual range
    inverse_reach: np.ndarray  # (features,): one over how far from it a known sound may lie; 0 for no limit
    projection: np.ndarray  # (features, dimensions)
    supports: np.ndarray  # (supports, dimensions)
    weights: np.ndarray  # (supports, labels)
    bias: np.ndarray  # (labels,)
    sharpness: float  # turns scores into log odds; calibrated on held-out recordings

    def scores(self, features: Floats) -> Floats:
        """Eq. 21 for each label against the rest, shaped (windows, labels): near 1 for its own label, else near 0."""
        points = (np.asarray(features, np.float64) - self.centre) @ self.projection
        return gaussian_kernel(points, self.supports) @ self.weights + self.bias

    def probabilities(self, features: Floats) -> Floats:
        return softmax(self.sharpness * self.scores(features))

    def strangeness(self, features: Floats) -> Floats:
        """Above 1, a window is unlike every class."""
        return (np.abs(np.asarray(features, np.float64) - self.centre) * self.inverse_reach).max(axis=1)

    def votes(self, features: Floats) -> Floats:
        """Each window's one vote, shared among the labels and a last column for `unknown`."""
        known = self.strangeness(features)[:, None] <= 1  # NaN is not
        return np.hstack([np.where(known, self.probabilities(features), 0), ~known])

    def verdict(self, votes: Floats) -> tuple[str, float]:
        """The label and its share of one window's votes, or of the sum of many. `unknown` needs a majority."""
        shares = votes / votes.sum()
        if shares[-1] > 0.5:
            return UNKNOWN, round(float(shares[-1]), 3)
        best = int(shares[:-1].argmax())
        return self.labels[best], round(float(shares[best]), 3)
