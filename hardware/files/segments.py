"""LabVIEW writes in segments, each with the wall-clock time at which it began."""

_CLOCK_NOISE_S = 0.05


def segment_start_s(stated_s: float, due_s: float, period_s: float) -> float:
    """Where a segment goes: straight after the last, unless its time shows a real pause."""
    return stated_s if abs(stated_s - due_s) > max(_CLOCK_NOISE_S, period_s / 2) else due_s
