"""Float64 references for the integer kernels, written straight from the papers' formulas."""

import numpy as np
from scipy import fft, ndimage, spatial, special


def ratio(top, bottom):
    return top / bottom if bottom else 0.0


def pressure_features(x):
    magnitude, rms, peak = np.abs(x).mean(), np.sqrt(np.mean(x**2)), np.abs(x).max()
    kurtosis, root = np.mean(x**4) ** 0.25, np.sqrt(np.abs(x)).mean() ** 2
    variance = np.var(x - x[0])
    time_domain = [magnitude, variance, rms, kurtosis, ratio(np.mean(x**3), rms**3), ratio(kurtosis, variance**0.5)]
    shape = [ratio(peak, magnitude), ratio(rms, magnitude), ratio(rms, np.ptp(x)), root, ratio(peak, root)]
    return np.array([*time_domain, *shape, np.sum(x**2)])


def lowpass(x, cutoff):
    box = np.ones(min(len(x), round(0.319 / cutoff)))
    return ndimage.convolve1d(x, np.convolve(box, box) / len(box) ** 2, mode="reflect")


def _knots(x, half_period):
    steps = np.diff(x)
    extrema = np.flatnonzero(np.diff(np.sign(steps) * (np.abs(steps) > 2**-16))) + 1
    ends = np.arange(half_period, len(x) - 1, half_period)
    added = np.setdiff1d(ends, (extrema + half_period - 1) // half_period * half_period)
    return np.unique([0, *extrema, *added, len(x) - 1]), len(extrema)


def lmd_remainder(x, cutoff, max_functions=8):
    half_period, time = min(len(x), round(0.5 / cutoff)), np.arange(len(x))
    unit, level = np.ptp(x) / 16 or 1.0, (x.min() + x.max()) / 2
    rest = (x - level) / unit
    for _ in range(max_functions):
        if _knots(rest, half_period)[1] <= max(1, len(x) / half_period):
            break
        signal, envelope, rest = rest, 1.0, 0.0
        for sift in range(5):
            knots, _ = _knots(signal, half_period)
            middles, heights = (knots[1:] + knots[:-1]) / 2, signal[knots]
            mean = np.interp(time, middles, (heights[1:] + heights[:-1]) / 2)
            magnitude = np.interp(time, middles, np.abs(np.diff(heights)) / 2).clip(2**-20)
            rest = rest + envelope * mean
            signal, envelope = ((signal - mean) / magnitude).clip(-8, 8), envelope * magnitude
            if sift and np.abs(magnitude - 1).mean() <= 0.01:
                break
        rest = rest.clip(-8, 8)
    return level + unit * rest


def detrend(x):
    time = np.linspace(-1, 1, len(x))
    return x - np.polynomial.polynomial.polyval(time, np.polynomial.polynomial.polyfit(time, x, 3))


def vmd(x, n_modes=7, alpha=2000, tolerance=1e-7, max_iterations=500):
    """Eq. 10, 11 and 13 at full resolution, on the mirrored window's spectrum. Returns the modes and their centres."""
    spectrum = fft.dct(x, norm="ortho")
    frequency = np.arange(len(x)) / (2 * len(x))
    centres = np.arange(n_modes) / (2 * n_modes)
    modes, residual = np.zeros((n_modes, len(x))), spectrum
    for _ in range(max_iterations):
        change = 0.0
        for k in range(n_modes):
            target = residual + modes[k]
            mode = target / (1 + alpha * (frequency - centres[k]) ** 2)
            step, before, power = mode - modes[k], modes[k] @ modes[k], mode * mode
            change += step @ step / before if before else np.inf
            centres[k] = frequency @ power / power.sum()
            modes[k], residual = mode, target - mode
        if change < tolerance:
            break
    return fft.idct(modes, norm="ortho"), centres


def select_modes(x, modes):
    correlation = np.corrcoef(x, modes)[0, 1:]
    return correlation >= correlation.max() / 2


def denoise_sound(x):
    x = detrend(x)
    modes, _ = vmd(x)
    return modes[select_modes(x, modes)].sum(axis=0)


def approximate_entropy(x):
    def phi(order):
        vectors = np.lib.stride_tricks.sliding_window_view(x, order)
        counts = spatial.KDTree(vectors).query_ball_point(vectors, 0.2 * x.std(), p=np.inf, return_length=True)
        return np.log(counts / len(vectors)).mean()

    return phi(2) - phi(3)


def sound_features(x, rate_hz, approximate_entropy=approximate_entropy):
    """T1 to T17, then F1 to F7."""
    magnitude, rms, peak, std = np.abs(x).mean(), np.sqrt(np.mean(x * x)), np.abs(x).max(), np.std(x - x[0])
    root, energy = np.sqrt(np.abs(x)).mean() ** 2, x @ x
    z = (x - x.mean()) / std if std else np.zeros_like(x)
    entropy = special.entr(x * x / energy).sum() / np.log(2) if energy else 0.0
    crossings = np.abs(np.diff(np.sign(x))).sum() / 2
    y, f = np.abs(fft.rfft(x)) * 2 / len(x), fft.rfftfreq(len(x), 1 / rate_hz)
    return np.array(
        [
            *(x.mean(), rms, peak, std, np.mean(z * z * z), ratio(rms, magnitude), root, energy, np.mean((z * z) ** 2)),
            *(entropy, ratio(peak, root), ratio(peak, rms), magnitude, crossings, np.ptp(x), approximate_entropy(x)),
            ratio(peak, magnitude),
            *(y.mean(), ratio(y @ f, y.sum()), y.max(), y.std(), f[y.argmax()], y @ y, np.sqrt(np.mean(y * y))),
        ]
    )
