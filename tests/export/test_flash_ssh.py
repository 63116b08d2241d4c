"""What is particular to ssh."""

from pathlib import Path, PurePosixPath

import pytest

from pipehark.errors import InputError
from pipehark.export.target import split_target


@pytest.mark.parametrize(
    ("text", "login", "path"),
    [
        ("pi@north-7.local:/var/lib/pipehark", "pi@north-7.local", PurePosixPath("/var/lib/pipehark")),
        ("north:~/a b", "north", PurePosixPath("a b")),
        ("north:", "north", PurePosixPath()),
        ("pi@[::1]:a:b", "pi@[::1]", PurePosixPath("a:b")),
        ("./a:b", None, Path("a:b")),
        ("/media/kim@work/card", None, Path("/media/kim@work/card")),
    ],
)
def test_targets_read_as_scp_reads_them(text, login, path):
    assert split_target(text) == (login, path)


@pytest.mark.parametrize("text", ["-v:x", "-v@host:x", "pi@-v:x", "a b:x", "a;b:x", "$(x):y", "a\n:x", "ssh://a/b", ""])
def test_a_login_is_never_an_option_or_code(text):
    with pytest.raises(InputError, match="user@host:path"):
        split_target(text)


@pytest.mark.parametrize("name", ["-rf", "a b;touch made", "$(touch made)`touch made`", 'it\'s "*"\n\\é'])
def test_a_path_is_only_a_path(name, sshd, cli, versions):
    folder = sshd.home / name
    folder.mkdir()
    for letter in "ab":
        assert cli("flash", versions[letter], f"{sshd.login}:{name}", "--ssh-config", sshd.config)[0] == 0
    assert {path.name: versions.letter[path.read_bytes()] for path in folder.iterdir()} == {
        "a.phk": "b",
        "a.phk.previous": "a",
    }
    assert not list(sshd.home.rglob("made"))


@pytest.mark.parametrize(
    ("file", "cause"), [("known_hosts", "Host key verification failed"), ("user", "Permission denied")]
)
def test_sshs_refusal_is_passed_on(file, cause, sshd, cli, card, versions, tmp_path):
    config = tmp_path / "ssh_config"
    config.write_text(sshd.config.read_text().replace(f"{sshd.folder}/{file}\n", f"{tmp_path}/absent\n"))
    status, _, said = cli("flash", versions["a"], f"{sshd.login}:{card.folder}", "--ssh-config", config)
    assert (status, cause in said, card.holds()) == (1, True, "--")


def test_a_missing_ssh_is_named(cli, versions, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    status, _, said = cli("flash", versions["a"], "pi@127.0.0.1:x")
    assert (status, "install OpenSSH" in said) == (1, True)
