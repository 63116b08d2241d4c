"""The arithmetic of `edge.novelty`, whose docstring has the formulas. In NumPy one row would cost 50 calls.

All is float64. Shapes come from a model file and kernels check no index, so each one checks its shapes first.
"""

import math

import numpy as np

from pipehark.edge.dsp.distances import fill_squares
from pipehark.edge.dsp.fixed import Floats
from pipehark.edge.dsp.jit import kernel

FAR = 1e9


@kernel
def scale_rows(features: Floats, centre: Floats, scale: Floats, out: Floats) -> None:
    """Clipped to +-FAR, and FAR where not finite."""
    if not features.shape[1] == len(centre) == len(scale):
        raise ValueError("the features do not match the scaling")
    for row in range(len(features)):
        for k in range(len(centre)):
            z = (features[row, k] - centre[k]) / scale[k]
            out[row, k] = z if abs(z) < FAR else -FAR if -math.inf < z < 0 else FAR


@kernel
def project_rows(
    scaled: Floats, basis: Floats, weights: Floats, offset: Floats, settings: Floats, work: Floats, out: Floats
) -> None:
    """`basis` is (features, points) and `weights` (components, points); `work` has room for points and features."""
    width, kernel_mean, reach, usual_loss, error_weight = settings
    count = basis.shape[1]
    if weights.shape[1] != count or len(weights) != len(offset):
        raise ValueError("the projection's arrays do not match")
    values, middle = work[:count], work[count:]
    for k in range(len(basis)):
        total = 0.0
        for j in range(count):
            total += basis[k, j]
        middle[k] = total / count
    for row in range(len(scaled)):
        fill_squares(scaled[row], basis, values)
        total = kept = square = 0.0
        for j in range(count):
            values[j] = math.expm1(values[j] * (-0.5 / (width * width)))
            total += values[j]
        for k in range(len(weights)):
            component = 0.0
            for j in range(count):
                component += values[j] * weights[k, j]
            out[row, k] = component + offset[k]
            kept += out[row, k] * out[row, k]
        for k in range(len(basis)):
            square += (scaled[row, k] - middle[k]) * (scaled[row, k] - middle[k])
        lost, beyond = width * width * (kernel_mean - 2 * total / count) - kept, math.sqrt(square) - reach
        lost, beyond = usual_loss if lost < usual_loss else lost, 0.0 if beyond < 0 else beyond
        out[row, len(weights)] = math.sqrt(error_weight * lost + beyond * beyond)


@kernel
def depth_rows(points: Floats, support: Floats, alpha: Floats, gamma: float, squares: Floats, out: Floats) -> None:
    """`support` is (coordinates, supports). The nearest one is taken out of the sum, so that it cannot underflow."""
    if support.shape[1] != len(alpha):
        raise ValueError("the sphere's arrays do not match")
    for row in range(len(points)):
        fill_squares(points[row], support, squares)
        nearest, total = math.inf, 0.0
        for square in squares:
            nearest = square if square < nearest else nearest
        for j in range(len(alpha)):
            total += alpha[j] * math.exp(gamma * (nearest - squares[j]))
        out[row] = gamma * nearest - math.log(total)


@kernel
def depths_to_scores(depths: Floats, level: float, core: float) -> None:
    for row in range(len(depths)):
        depths[row] = 0.0 if depths[row] < core else math.sqrt((depths[row] - core) / (level - core))


def exercise(windows: Floats) -> list[np.ndarray]:
    """Run every kernel here; see `warm.exercises`. Processors differ in the last bits of exp and log, so those go."""
    features, ramp = windows[:, :4].copy(), np.arange(1.0, 5.0)
    scaled, points = np.empty_like(features), np.empty((len(features), 5))
    columns, depths = np.arange(20.0).reshape(5, 4) % 3 - 1, np.empty(len(features))
    scale_rows(features, ramp, ramp, scaled)
    project_rows(scaled, columns[:4], columns[1:], ramp, np.array([3, -0.1, 2, 0.1, 1]), np.empty(8), points)
    depth_rows(points, columns, ramp / 10, 0.5, np.empty(4), depths)
    depths_to_scores(depths, 2.0, 0.1)
    return [scaled, points.astype(np.float32), depths.astype(np.float32)]
