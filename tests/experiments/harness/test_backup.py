import errno
import json
import shutil
import time
from pathlib import Path
from zipfile import ZipFile

import orbax.checkpoint as ocp
import pytest

from tests.experiments.harness.test_own_experiment import SOURCE
from wordlab.experiments.harness.cli import main
from wordlab.research.train.backup import Backup
from wordlab.research.train.sharding import Placement

OWN = "--experiment", "own.py"
BACKED_UP = *OWN, "--out", "run [1]", "--backup", "drive [1]"


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A run with its backup, as they were at a pause and at the end."""
    folder = tmp_path_factory.mktemp("history")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("live"))
        Path("own.py").write_text(SOURCE)
        for name, more in ("paused", ["--stop-after", "2"]), ("finished", []):
            main([*BACKED_UP, *more])
            shutil.copytree(".", folder / name)
    return folder


def lay_out(history, run, drive):
    Path("own.py").write_text(SOURCE)
    for name, moment in ("run [1]", run), ("drive [1]", drive):
        if moment:
            shutil.copytree(history / moment / name, name)


def archives():
    return {path.name: path.read_bytes() for path in Path("drive [1]").iterdir()}


def failing(code):
    def fail(*given, **named):
        raise OSError(code, "the disk failed")

    return fail


@pytest.mark.slow
def test_a_backup_waits_for_the_save_in_the_background(cli, monkeypatch):
    Path("own.py").write_text(SOURCE)
    held, save, finalize = [], Backup.save, ocp.PyTreeCheckpointHandler.finalize

    def save_and_look(backup):
        save(backup)
        held.append(max(int(x.name) for x in backup._archives()[0].saves if x.name != "best"))

    monkeypatch.setattr(Placement, "accelerated", True)
    monkeypatch.setattr(Backup, "save", save_and_look)
    monkeypatch.setattr(
        ocp.PyTreeCheckpointHandler, "finalize", lambda *a: time.sleep(0.1) or finalize(*a)
    )
    assert cli(*BACKED_UP, "--backup-minutes", 0).code == 0
    assert held == [3, 6, 6]


@pytest.mark.parametrize("again", [BACKED_UP, (*OWN, "--resume", *BACKED_UP[3:])])
def test_a_last_backup_that_failed_is_made_up(cli, history, again, monkeypatch):
    lay_out(history, "finished", "paused")
    with monkeypatch.context() as full:
        full.setattr(ZipFile, "write", failing(errno.ENOSPC))
        assert "makes it up later" in cli(*again).err
    assert "already finished" in cli(*again).err
    with ZipFile("drive [1]/backup-1.zip") as archive:
        assert json.loads(archive.read("result.json"))["status"] == "finished"
    made_up = archives()
    assert cli(*again).code == 0 and archives() == made_up


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [(SOURCE, ["--rate", 0.1], "--rate was 0.3"), (SOURCE.replace("eye(3)", "eye(4)"), [], "data")],
    ids=["settings", "data"],
)
def test_another_runs_backup_is_refused_and_not_unpacked(cli, history, source, flags, cause):
    lay_out(history, None, "finished")
    Path("own.py").write_text(source)
    before, ended = archives(), cli(*BACKED_UP, *flags)
    assert ended.code == 2 and cause in ended.err and "its own --backup" in ended.err
    assert not Path("run [1]").exists() and archives() == before


def test_a_backup_that_another_run_took_meanwhile_is_left_alone(cli, history, monkeypatch):
    lay_out(history, None, None)
    save = Backup.save

    def after_the_other(backup):
        shutil.copytree(history / "paused/drive [1]", "drive [1]", dirs_exist_ok=True)
        save(backup)

    monkeypatch.setattr(Backup, "save", after_the_other)
    ended = cli(*BACKED_UP, "--rate", 0.1, "--stop-after", 0)
    assert "of another run" in ended.err and list(archives()) == ["backup-0.zip"]


def test_a_stale_folder_does_not_overwrite_a_later_backup(cli, history):
    lay_out(history, "paused", "finished")
    before = archives()
    assert "is further on" in cli(*BACKED_UP, "--stop-after", 2).err and archives() == before


def test_a_failed_read_of_a_backup_starts_no_new_run(cli, history, monkeypatch):
    lay_out(history, None, "finished")
    monkeypatch.setattr("zipfile._EndRecData", failing(errno.EIO))
    ended = cli(*BACKED_UP)
    assert ended.code == 2 and "the disk failed" in ended.err and not Path("run [1]").exists()
