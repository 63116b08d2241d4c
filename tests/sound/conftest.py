import pytest
from sound.sounds import sound, write, write_labels

from pipehark.edge.model_file import load_model, save_model
from pipehark.trainer.options import TrainOptions
from pipehark.trainer.sound.fit import train_labelled
from pipehark.trainer.train import train


@pytest.fixture(scope="session")
def gate_path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    save_model(train([write(folder / "normal.wav", sound(40, seed=0, knocks_s=(7, 21)))]), folder / "gate.phk")
    return folder / "gate.phk"


@pytest.fixture(scope="session")
def gate(gate_path):
    return load_model(gate_path)


@pytest.fixture(scope="session")
def labels_path(tmp_path_factory):
    """Three recordings a class, each from another distance."""
    examples = []
    for seed, away_m in enumerate((0.1, 0.8, 1.7)):
        examples += [
            ("no-leak", sound(10, seed=seed)),
            ("small", sound(4, aperture_mm=1.0, away_m=away_m, seed=10 + seed)),
            ("large", sound(4, aperture_mm=2.0, away_m=away_m, seed=20 + seed)),
        ]
    return write_labels(tmp_path_factory.mktemp("labelled"), examples)


@pytest.fixture(scope="session")
def labelled_path(labels_path):
    save_model(train_labelled(labels_path, TrainOptions()), labels_path.with_suffix(".phk"))
    return labels_path.with_suffix(".phk")


@pytest.fixture(scope="session")
def labelled(labelled_path):
    return load_model(labelled_path)
