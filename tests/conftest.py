import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data():
    """The folder of public recordings, which are not part of this repository."""
    if not os.environ.get("PIPEHARK_DATA"):
        pytest.skip("set PIPEHARK_DATA to the folder of public recordings")
    return Path(os.environ["PIPEHARK_DATA"]).resolve()


@pytest.fixture
def cli(capsys):
    """Run the command line in this process, and return its status, standard output and standard error."""
    from pipehark.cli import main

    def call(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return call
