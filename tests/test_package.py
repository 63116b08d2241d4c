"""What a user gets on installing."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import plant
import pytest

import pipehark
from pipehark.trainer.simulation.pipe import Leak, Run
from pipehark.trainer.simulation.pipe_files import write_run

ROOT = Path(__file__).parent.parent
FOLDERS = ("pipehark", "hardware", "edge", "export", "trainer")
EXTRAS = "sklearn scipy onnx skl2onnx onnxruntime matplotlib jinja2 soundfile soxr python_calamine nptdms distributed"
WITHOUT_EXTRAS = f"""
import sys
sys.modules.update(dict.fromkeys({EXTRAS.split()}))
from pipehark.cli import main
sys.exit(main())
"""


def plain(*words):
    return subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS, *map(str, words)], capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    normal = write_run(folder / "normal.csv", plant.PIPE, Run(duration_s=200))
    pipehark.save_model(pipehark.train([normal]), folder / "line.phk")
    write_run(
        folder / "leak.csv", plant.PIPE, Run(duration_s=60, leaks=(Leak(position_m=900, fraction=0.03, onset_s=40),))
    )
    return folder


def test_every_folder_and_data_file_is_in_the_wheel():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    files = [path.relative_to(ROOT) for name in FOLDERS for path in (ROOT / name).rglob("*") if path.is_file()]
    files = [path for path in files if "__pycache__" not in path.parts]
    folders = {".".join(("pipehark", *path.parts[path.parts[0] == "pipehark" : -1])) for path in files}
    assert folders == set(settings["packages"])
    assert [path for path in files if not any(map(path.match, ["*.py", *settings["package-data"]["*"]]))] == []


def test_the_plain_install_detects_as_the_python_api_does(site):
    done = plain("detect", site / "line.phk", site / "leak.csv", "--json")
    [event] = pipehark.detect(pipehark.load_model(site / "line.phk"), site / "leak.csv")
    assert [(one["event"], one["time_s"]) for one in map(json.loads, done.stdout.splitlines())] == [
        ("leak", event.time_s)
    ]


@pytest.mark.parametrize(
    ("words", "extra"),
    [
        (["train", "normal.csv", "-o", "new.phk"], "train"),
        (["export", "line.phk", "--format", "onnx", "-o", "out"], "onnx"),
    ],
)
def test_a_command_that_lacks_its_extra_names_it(site, monkeypatch, words, extra):
    monkeypatch.chdir(site)
    done = plain(*words)
    assert done.returncode == 2
    assert f'the "{extra}" extra' in done.stderr


def test_every_public_name_resolves():
    assert all(getattr(pipehark, name).__name__ == name for name in pipehark.__all__)
