"""A mock of a mounted bucket. Two hosts meet a stricter one in `test_devices.py`."""

import errno
import fcntl
import json
import os
import shutil
from pathlib import Path

import pytest

from tests.experiments.harness.test_own_experiment import SOURCE
from wordlab import InputError, load
from wordlab.research.files import locked

RUN = "--experiment", "own.py", "--out", "run", "--backup", "drive"
CLASSIFIER = Path(__file__).parents[2] / "fixtures/release-2/finished/classifier"


class Killed(BaseException):
    pass


def without_locks(monkeypatch, code=errno.ENOSYS):
    def flock(*given):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.fixture
def cut_after(monkeypatch):
    """Renaming a folder fails. `cut_after(n, name)` dies once n files have moved under a name."""
    rename, plan = os.rename, {}

    def moving(source, target, **named):
        if Path(source).is_dir():
            raise OSError(errno.ENOTSUP, "a bucket has no folders to rename")
        for name in plan.keys() & {parent.name for parent in Path(target).parents}:
            if plan[name] == 0:
                del plan[name]
                raise Killed
            plan[name] -= 1
        rename(source, target, **named)

    without_locks(monkeypatch)
    monkeypatch.setattr(os, "rename", moving)
    monkeypatch.setattr(os, "replace", moving)
    return lambda files, name: plan.update({name: files})


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOTSUP, errno.ENOLCK])
def test_a_disk_without_locks_is_used_with_a_warning(monkeypatch, caplog, code):
    with locked(Path("run")), pytest.raises(InputError, match="in use"), locked(Path("run")):
        pass
    assert not caplog.text
    without_locks(monkeypatch, code)
    with locked(Path("run")), locked(Path("run")):  # as after a kill, which frees nothing
        assert "has no locks" in caplog.text


@pytest.mark.slow
def test_a_run_is_restored_and_mended_there_even_if_a_move_is_cut_off(cli, cut_after):
    Path("own.py").write_text(SOURCE)
    assert cli(*RUN).code == 0
    whole = json.loads(Path("run/result.json").read_text())["params_sha256"]
    shutil.rmtree("run")
    cut_after(5, "run")
    with pytest.raises(Killed):
        cli(*RUN)
    assert "Move it away" in cli(*RUN).err
    shutil.rmtree("run")
    assert "already finished" in cli(*RUN).err

    Path("run/result.json").unlink()
    Path("run/line/checkpoints/6/note/metadata").write_text("{")
    cut_after(3, "damaged-6")
    with pytest.raises(Killed):
        cli(*RUN)
    assert "6 is damaged" in cli(*RUN).err
    assert json.loads(Path("run/result.json").read_text())["params_sha256"] == whole


def test_an_export_that_was_cut_off_is_no_model(cli, cut_after):
    assert cli("--export", CLASSIFIER, "--output", "model").code == 0
    assert len(load("model").predict(["a great box"])) == 1
    cut_after(len(list(Path("model").iterdir())) - 1, "half")
    with pytest.raises(Killed):
        cli("--export", CLASSIFIER, "--output", "half")
    assert [x.name for x in Path("model").iterdir() if not Path("half", x.name).exists()] == [
        "export.json"
    ]
    with pytest.raises(InputError):
        load("half")
