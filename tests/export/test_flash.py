"""What `flash` checks and leaves, by both transports."""

import shutil

import pytest

from pipehark.edge.model_file import FORMAT_VERSION
from pipehark.export.disk import LocalDisk


def test_flash_flash_again_and_roll_back(flash, card, versions):
    assert flash("--rollback", card.folder)[0] == 2
    for words, holds, told in (
        ([versions["a"]], "a-", f"is now model {versions.hash['a']}."),
        ([versions["a"]], "a-", "is already"),
        ([versions["b"]], "ba", f"--rollback returns to {versions.hash['a']}"),
        ([versions["b"]], "ba", "is already"),
        (["--rollback"], "ab", f"is now model {versions.hash['a']}"),
        ([versions["c"]], "ca", "No running logger has confirmed"),
        ([versions["c"], "--rollback"], "ac", "is now"),
    ):
        status, out, _ = flash(*words, card.folder)
        assert (status, card.holds(), told in out) == (0, holds, True)
    assert set(card.files()) == {"edge.toml", "line.phk", "line.phk.previous"}
    assert card.model.stat().st_mode & 0o777 == 0o644


def test_an_empty_folder_gives_nothing_to_check_against(flash, versions, tmp_path):
    status, _, said = flash(versions["a"], tmp_path)
    assert (status, "nothing to check the model against" in said) == (0, True)
    assert flash(versions["b"], tmp_path)[0] == flash("--rollback", tmp_path)[0] == 0
    found = {path.name: versions.letter[path.read_bytes()] for path in tmp_path.iterdir()}
    assert found == {"a.phk": "a", "a.phk.previous": "b"}


MISFITS = {
    "no channel 'upstream": lambda card: card.configure(channels=("inlet", "outlet")),
    "does not convert": lambda card: card.configure(unit="V"),
    "holds nothing above": lambda card: card.configure(rate_hz=5),
    "upgrade the logger": lambda card: card.report(model_format=FORMAT_VERSION - 1),
    "newer than this pipehark": lambda card: card.report(format=99),
    "edge.toml: unknown key": lambda card: card.configure('modle = "line.phk"'),
    "names no model": lambda card: card.configure('forward_to = "south"'),
    "is not a model": lambda card: card.configure('model = "edge.toml"'),
    "make it relative": lambda card: card.configure('model = "~/line.phk"'),
    "give the logger's own": lambda card: shutil.copy(card.config, card.folder / "other.toml"),
    "it has 'x'": lambda card: (card.config.unlink(), card.report(channels=("x",), units=("kPa",), rate_hz=100)),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_a_target_that_does_not_fit_is_left_alone(cause, flash, card, versions):
    shutil.copy(versions["a"], card.model)
    MISFITS[cause](card)
    before = card.files()
    status, _, said = flash(versions["b"], card.folder)
    assert (status, card.files()) == (2, before)
    assert cause in said


def test_conversions_are_told_and_the_config_outranks_an_older_report(flash, card, versions):
    card.configure(unit="bar", rate_hz=2 * versions.model.rate_hz)
    card.report(channels=("old",), units=("V",), rate_hz=1)
    shutil.copy(card.config, card.folder / "other.toml")
    status, _, said = flash(versions["a"], card.config)
    assert (status, "from bar to kPa" in said, "resampled" in said) == (0, True, True)


def test_a_peers_channel_counts_as_a_sensor(cli, card, versions):
    ours, theirs = versions.model.channels
    card.configure(f'model = "line.phk"\npeers = [{{device = "south", channel = "{theirs}"}}]', channels=[ours])
    assert cli("flash", versions["a"], card.folder)[0] == 0


def test_a_replayed_file_is_the_sensor(cli, card, versions, zoo):
    shutil.copy(zoo.pipe.test / "large-1.csv", card.folder / "today.csv")
    card.config.write_text('device = "north"\nmodel = "line.phk"\n[source]\nkind = "file"\npath = "today.csv"\n')
    assert cli("flash", versions["a"], card.folder)[0] == 0
    status, _, said = cli("flash", zoo.path("gate-default"), card.folder)
    assert (status, "does not fit" in said, card.holds()) == (2, True, "a-")


def test_a_model_that_cannot_run_does_not_push_out_one_that_can(flash, card, versions, zoo):
    card.report(model_hash=versions.hash["a"], rejected_hash=versions.hash["b"])
    for bad in (versions["b"].read_bytes(), versions["d"].read_bytes()[:-9], zoo.path("gate-default").read_bytes()):
        shutil.copy(versions["a"], card.folder / "line.phk.previous")
        card.model.write_bytes(bad)
        assert (flash(versions["c"], card.folder)[0], card.holds()) == (0, "ca")


def test_damaged_models_and_missing_folders_are_refused(flash, card, versions, tmp_path):
    cut = tmp_path / "cut.phk"
    cut.write_bytes(versions["b"].read_bytes()[:-1])
    shutil.copy(versions["a"], card.model)
    shutil.copy(cut, card.folder / "line.phk.previous")
    for words, cause in (
        ([cut, card.folder], "cut.phk: the model is damaged"),
        (["--rollback", card.folder], "line.phk.previous: the model is damaged"),
        ([versions["b"], tmp_path / "absent"], "no such folder"),
        ([versions["b"], card.model], "not the model in it"),
    ):
        status, _, said = flash(*words)
        assert (status, cause in said, card.holds()) == (2, True, "a?")


def test_a_folder_that_cannot_be_written_is_named(flash, card, versions):
    card.configure('model = "absent/line.phk"')
    status, _, said = flash(versions["a"], card.folder)
    assert (status, "absent/line.phk: " in said, "nothing was changed" in said) == (1, True, True)


def test_a_cards_absolute_path_does_not_lead_into_this_machine(cli, card, versions, tmp_path):
    card.configure(f'model = "{tmp_path}/line.phk"')
    assert (cli("flash", versions["a"], card.folder)[0], (tmp_path / "line.phk").exists()) == (2, False)
    card.configure(f'model = "{card.model}"')
    assert (cli("flash", versions["a"], card.folder)[0], card.holds()) == (0, "a-")


def test_a_card_that_stores_other_bytes_is_not_switched(cli, card, versions, monkeypatch):
    shutil.copy(versions["a"], card.model)
    before, write = card.files(), LocalDisk.write
    monkeypatch.setattr(LocalDisk, "write", lambda disk, path, data: write(disk, path, data[:-512] + bytes(512)))
    status, _, said = cli("flash", versions["b"], card.folder)
    assert (status, "reads back wrong" in said, card.files()) == (1, True, before)


def test_swapped_arguments_are_pointed_out(cli, card, versions):
    status, _, said = cli("flash", card.folder, versions["a"])
    assert (status, "the model first" in said) == (2, True)
