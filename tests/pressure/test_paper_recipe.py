from itertools import pairwise

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.decomposition import KernelPCA
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import OneClassSVM

from pipehark.edge.detector import Detector, detect_source
from pipehark.edge.model_file import model_bytes, parse_model
from pipehark.errors import InputError
from pipehark.hardware.recording import Recording
from pipehark.hardware.stream import ArraySource, Block, StreamInfo
from pipehark.trainer.options import TrainOptions
from pipehark.trainer.pressure.paper import OUTSIDE, SVDD_WIDTHS, paper_chain
from pipehark.trainer.train import train_on

INFO = StreamInfo("line.csv", ("up", "down"), ("kPa", "kPa"), 10.0)


def steady(seconds, seed=0):
    return np.random.default_rng(seed).normal([900, 600], 0.5, (10 * seconds, 2))


def trained(samples):
    return train_on([Recording(INFO, [(0, samples)])], "pressure", TrainOptions(recipe="paper"))


@pytest.fixture(scope="module")
def model():
    return parse_model(model_bytes(trained(steady(1200))), "paper.phk")


@pytest.fixture(scope="module")
def leak():
    samples = steady(300, seed=1)
    samples -= 10 * np.clip((np.arange(3000)[:, None] - 300) / 20, 0, 1)
    return samples


def test_the_chain_is_the_papers(rng):
    rows, fresh = (np.r_[rng.normal(0, 1, (n, 3)), rng.normal(9, 1, (n * 2 // 3, 3))] for n in (54, 600))
    scaler = MinMaxScaler().fit(rows)
    kpca = KernelPCA(3, kernel="rbf", gamma=0.5 / 20**2).fit(scaler.transform(rows))
    points, tested = (kpca.transform(scaler.transform(each)) for each in (rows, fresh))
    labels = KMeans(2, n_init=4, random_state=0).fit_predict(points)
    inside = np.zeros(len(fresh), dtype=bool)
    for mode, width, outside in zip(np.argsort(-np.bincount(labels)), SVDD_WIDTHS, OUTSIDE, strict=True):
        own = points[labels == mode]

        # At these widths the kernel is 1 - d^2 / (2 width^2) to six digits, and libsvm needs it rescaled.
        def kernel(a, own=own, width=width):
            return 1e6 * np.expm1(-((a[:, None] - own) ** 2).sum(axis=2) * 0.5 / width**2)

        inside |= OneClassSVM(kernel="precomputed", nu=outside, tol=1e-7).fit(kernel(own)).predict(kernel(tested)) > 0
    assert np.mean((paper_chain(rows).fit(rows).predict(fresh) > 0) == inside) > 0.97


def test_a_lasting_drop_is_one_alarm_that_says_why(model, leak):
    (event,) = detect_source(model, ArraySource(INFO, leak))
    assert (event.event, event.time_s, event.threshold) == ("leak", 39.9, 1.0)
    assert event.score > 10 and event.drivers[0].feature.endswith(("variance", "skewness", "shape_factor"))


def test_events_do_not_depend_on_blocks(model, rng):
    samples, seen = steady(900, seed=2), []
    for cuts in ([], np.sort(rng.integers(0, 9000, 200)).tolist()):
        detector = Detector(model)
        seen.append([event for a, b in pairwise([0, *cuts, 9000]) for event in detector.feed(Block(samples[a:b], a))])
    assert seen[0] == seen[1] and seen[0]


def test_decisions_do_not_depend_on_the_unit(model):
    def changes(model, samples):
        return [(event.event, event.time_s) for event in detect_source(model, ArraySource(INFO, samples))]

    assert changes(trained(steady(1200) / 1000), steady(900, seed=2) / 1000) == changes(model, steady(900, seed=2))


def test_it_is_blind_without_a_sensor(model, leak):
    detector = Detector(model)
    events = detector.feed(Block(leak * [1, np.nan], 0))
    assert [event.event for event in events] == ["sensor_fault"] and detector.blind


def test_too_little_data_is_named():
    with pytest.raises(InputError, match=r"line\.csv: too short"):
        trained(steady(4))
