import pytest

from export.card import Card, Versions
from export.sshd import SSHD, Sshd, can_log_in
from export.zoo import Zoo


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    return Zoo(tmp_path_factory.mktemp("zoo"))


@pytest.fixture(scope="session")
def versions(zoo, tmp_path_factory):
    return Versions(tmp_path_factory.mktemp("versions"), zoo.model("pressure-default"))


@pytest.fixture
def card(tmp_path, versions):
    return Card(tmp_path / "card", versions)


@pytest.fixture(scope="session")
def running_sshd(tmp_path_factory):
    if not SSHD:
        pytest.skip("OpenSSH's server and client are not installed")
    if not can_log_in():
        pytest.skip("this user has no login shell, so sshd would turn it away")
    with Sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture
def sshd(running_sshd):
    yield running_sshd
    running_sshd.cut_after(None)


@pytest.fixture(params=["folder", "ssh"])
def flash(request, cli):
    """`pipehark flash WORDS... FOLDER`, by each transport."""
    server = request.getfixturevalue("sshd") if request.param == "ssh" else None

    def call(*words, wait=0.01):
        target = [f"{server.login}:{words[-1]}", "--ssh-config", server.config] if server else [words[-1]]
        return cli("flash", *words[:-1], *target, "--wait", wait)

    return call
