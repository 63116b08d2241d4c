"""Simulated lines with trained models, shared by the tests of the pressure recipe and the detector."""

import functools
from dataclasses import replace
from itertools import pairwise

import numpy as np

from pipehark.edge.detector import Detector
from pipehark.hardware.recording import Recording
from pipehark.hardware.stream import Block, StreamInfo
from pipehark.trainer.options import TrainOptions
from pipehark.trainer.simulation.pipe import Leak, Line, Run
from pipehark.trainer.simulation.pipe_runs import random_operations
from pipehark.trainer.simulation.pipe_solver import pressures_kpa
from pipehark.trainer.train import train_on

RATE_HZ = 50.0
PIPE = Line(length_m=2400, wave_speed_m_s=1200, sensors_m=(240.0, 2160.0), rate_hz=RATE_HZ)
THREE = replace(PIPE, sensors_m=(240.0, 1200.0, 2160.0))
TWO_ENDED = replace(PIPE, sensors_m=(480.0, 2160.0), offtake_m=240.0)


def record(run, line=PIPE, seed=0):
    clean = pressures_kpa(line, run)
    return np.round(clean + np.random.default_rng(seed).normal(0, 0.5, clean.shape), 2)


def leak(position_m=900, fraction=0.03, *, onset_s=40, duration_s=80, moves=(), line=PIPE, seed=0):
    hole = Leak(position_m=position_m, fraction=fraction, onset_s=onset_s, opening_s=1.5)
    return record(Run(duration_s=duration_s, leaks=(hole,), moves=moves), line, seed)


def steady(duration_s=80, line=PIPE, seed=0):
    return record(Run(duration_s=duration_s), line, seed)


@functools.cache
def operations(line=PIPE, seed=0, duration_s=3000):
    return record(random_operations(line, duration_s, np.random.default_rng(seed), every_s=70), line, seed)


def fit(*recordings, rate_hz=RATE_HZ, unit="kPa", **options):
    count = recordings[0].shape[1]
    infos = [
        StreamInfo(f"{i}.csv", tuple("abcdefghijklmn"[:count]), (unit,) * count, rate_hz)
        for i in range(len(recordings))
    ]
    held = [Recording(info, [(0, samples)]) for info, samples in zip(infos, recordings, strict=True)]
    return train_on(held, "pressure", TrainOptions(**options))


@functools.cache
def model(line=PIPE):
    return fit(operations(line), positions_m=line.sensors_m, wave_speed_m_s=line.wave_speed_m_s)


@functools.cache
def steady_model():
    return fit(steady(600, seed=9), positions_m=PIPE.sensors_m, wave_speed_m_s=PIPE.wave_speed_m_s)


def events(model, samples, cuts=(), lost=()):
    """Feed samples cut at `cuts`, without those in the range `lost`."""
    detector, found = Detector(model), []
    bounds = sorted({0, len(samples), *cuts, *lost})
    for start, stop in pairwise(bounds):
        if not lost or not lost[0] <= start < lost[1]:
            found += detector.feed(Block(samples[start:stop], start))
    return found + detector.end()


def kinds(found):
    return [event.event for event in found if event.event != "leak_update"]
