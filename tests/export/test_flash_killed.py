"""A flash killed at every step, and a link cut inside and after every command."""

import contextlib
import functools
import itertools
import os
import signal
import sys

import pytest

from pipehark.edge.model_file import model_bytes, parse_model
from pipehark.errors import DeliveryError, ModelError
from pipehark.export import onnx_graph
from pipehark.export.flash import flash, rollback
from pipehark.export.onnx_graph import onnx_bytes

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork"),
]


@pytest.fixture(autouse=True)
def each_graph_once(monkeypatch):
    """The same few models are flashed hundreds of times."""
    monkeypatch.setattr(onnx_graph, "onnx_bytes", lambda model: _graph(model_bytes(model)))


@functools.cache
def _graph(data):
    return onnx_bytes(parse_model(data, "test"))


def killed(job, card, step):
    """Run `job` in a child that is killed just before its `step`th change to the card. False if it finished first."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    count, status = itertools.count(), 1

    def watch(event, given):
        changes = event in ("os.rename", "os.remove", "os.chmod") or (event == "open" and given[2] & os.O_CREAT)
        if changes and str(given[0]).startswith(str(card.folder)) and next(count) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(watch)
        job()
        status = 0
    finally:
        os._exit(status)


def states_after_kills(job, card):
    """Leave the card in each state that a kill can. Those that differ only in scratch files come once."""
    before, seen = card.files(), []
    for step in itertools.count():
        card.restore(before)
        if not killed(job, card, step):
            assert step > 8
            return
        state = {name: data for name, data in card.files().items() if not name.endswith(".partial")}
        if state not in seen or step == 3:
            seen.append(state)
            yield step


def prepare(card, versions, onnx=False):
    if onnx:
        card.use_onnx()
        _graph(versions["c"].read_bytes())  # here, so that the children inherit it
    for letter in "ab":
        flash(versions[letter], str(card.folder))


def check_nothing_is_lost(card, versions, outcomes):
    """`outcomes` gives, for each model that may boot, where a rollback must lead. The next flash must work too."""
    left, running = card.files(), card.boots()
    rollback(str(card.folder), wait_s=0)
    assert card.boots() in outcomes[running]
    card.restore(left)
    flash(versions["d"], str(card.folder), wait_s=0)
    assert (card.boots(), card.holds()) == ("d", "d" + running)
    assert set(card.files()) - {"line.onnx"} == {"edge.toml", "line.phk", "line.phk.previous"}
    return running


@pytest.mark.parametrize("onnx", [False, True])
@pytest.mark.parametrize("new", ["c", "a"])
def test_a_kill_at_any_step_leaves_a_working_model_and_its_rollback(new, onnx, card, versions):
    def job():
        return flash(versions["c"], str(card.folder)) if new == "c" else rollback(str(card.folder))

    prepare(card, versions, onnx)
    # With the model switched and its graph not yet, b runs as the fallback, and a rollback makes that official.
    outcomes = {"b": "ab" if onnx else "a", new: "b"}
    booted = {check_nothing_is_lost(card, versions, outcomes) for _ in states_after_kills(job, card)}
    assert booted == {"b", new}


def test_repeating_a_killed_flash_finishes_it(card, versions):
    prepare(card, versions)
    for _ in states_after_kills(lambda: flash(versions["c"], str(card.folder)), card):
        flash(versions["c"], str(card.folder))
        assert card.holds() == "cb"


@pytest.mark.parametrize("onnx", [False, True])
def test_a_kill_while_undoing_a_refused_model_loses_nothing(onnx, card, versions):
    def job():
        with contextlib.suppress(ModelError):
            flash(versions["c"], str(card.folder), wait_s=0)

    prepare(card, versions, onnx)
    card.report(model_hash=versions.hash["b"], rejected_hash=versions.hash["c"])
    for _ in states_after_kills(job, card):
        assert "b" in card.holds()
        assert card.boots() in "bc"
        assert versions["a"].read_bytes() in card.files().values()
    assert (card.boots(), card.holds()) == ("b", "ba")


def test_a_link_cut_at_any_command_leaves_a_working_model_and_its_rollback(sshd, card, versions):
    def job():
        flash(versions["c"], f"{sshd.login}:{card.folder}", ssh_config=sshd.config)

    prepare(card, versions)
    before = card.files()
    job()
    sent, cuts, booted = 0, [], set()
    for line in sshd.heard.read_bytes().splitlines(keepends=True):
        if any(change in line for change in (b"base64 -d", b"mv ", b"rm ")):
            cuts += [sent + len(line) // 2, sent + len(line)]
        sent += len(line)
    assert len(cuts) >= 10
    for cut in cuts[:-1]:
        card.restore(before)
        sshd.cut_after(cut)
        with pytest.raises(DeliveryError):
            job()
        booted.add(check_nothing_is_lost(card, versions, {"b": "a", "c": "b"}))
    assert booted == {"b", "c"}
