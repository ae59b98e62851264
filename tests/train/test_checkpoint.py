import errno
import os
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest

from tests.fixtures import programs
from wordlab.research.errors import TrainingError
from wordlab.research.runs.stored import StoredRun
from wordlab.research.train import orbax_io
from wordlab.research.train.checkpoint import Checkpoints, digest
from wordlab.research.train.checkpoint_reader import quick_weights
from wordlab.train import load_weights

UNMERGED = Path(__file__).parents[1] / "fixtures/unmerged"
"""What version 0.2 wrote for `programs.fit_gradient_descent` in a folder `Thesis [2026]`."""
WEIGHTS = {"w": np.arange(3000, dtype="f").reshape(1, -1)}


@pytest.fixture(scope="module")
def two_steps(tmp_path_factory):
    saved = Checkpoints(tmp_path_factory.mktemp("two_steps"))
    for step in (1, 2):
        saved.save(step, {"weights": WEIGHTS}, {"step": step, "finished": step == 2})
    saved.save_best(WEIGHTS)
    return saved.folder.parent


@pytest.fixture
def saved(two_steps):
    return Checkpoints(Path(shutil.copytree(two_steps, "run")))


def names(saved):
    return sorted(path.name for path in saved.folder.iterdir())


@pytest.mark.parametrize("name", ["Thesis [2026]", "a**b?", "{0} %20 #é\\ 日本", "gs:"])
def test_orbax_reads_what_was_saved_in_any_folder(name):
    saved = Checkpoints(Path(name, "run"), background=True)
    for step in (1, 2):
        saved.save(step, WEIGHTS, {"step": step})
    saved.wait()
    assert saved.latest().note == {"step": 2}
    Path(name).rename("plain")
    found = ocp.PyTreeCheckpointer().restore(Path("plain/run/checkpoints/2/arrays").resolve())
    assert digest(found) == digest(WEIGHTS)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Thesis [2026]", "moved"])
def test_runs_that_were_saved_under_brackets_open_whole(name):
    home = Path(shutil.copytree(UNMERGED, name))
    wanted = load_weights(home / "finished", 1)
    np.testing.assert_allclose(wanted, [0.6444407, 0.05202372])
    np.testing.assert_array_equal(quick_weights(home / "finished", 1), wanted)
    if name == "moved":  # as that version's attempt to resume left it
        (home / "paused/checkpoints/7").rename(home / "paused/checkpoints/damaged-7")
    assert programs.fit_gradient_descent(folder=home / "paused", stop_after=0).step == 7
    resumed = programs.fit_gradient_descent(folder=home / "paused")
    np.testing.assert_allclose(resumed.weights[1], wanted, rtol=1e-4)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (OSError(errno.EIO, "failed"), os.strerror(errno.EIO)),
        (PermissionError(errno.EACCES, "failed"), os.strerror(errno.EACCES)),
        (ValueError("NOT_FOUND: no [os_error_code='24']"), os.strerror(errno.EMFILE)),
        (MemoryError(), os.strerror(errno.ENOMEM)),
        (RuntimeError("can't start new thread"), "can't start new thread"),
        (KeyError("a newer field"), "a newer field"),
    ],
)
def test_an_error_that_may_pass_gives_its_cause_and_renames_nothing(
    saved, error, cause, monkeypatch
):
    def fail(*given, **named):
        raise error

    if not isinstance(error, KeyError):
        (saved.folder / "2/note/metadata").unlink()  # real damage, which is met first
    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", fail)
    for read in (saved.resume, saved.best):
        with pytest.raises(TrainingError, match=cause) as caught:
            read()
        assert "damaged" not in str(caught.value) and names(saved) == ["1", "2", "best"]


def test_a_file_that_seems_missing_for_a_moment_is_no_damage(saved, monkeypatch):
    restore, failures = orbax_io._restore, [FileNotFoundError()]

    def flaky(*given):
        if failures:
            raise failures.pop()
        return restore(*given)

    monkeypatch.setattr(orbax_io, "_restore", flaky)
    assert saved.resume().note["step"] == 2 and names(saved) == ["1", "2", "best"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda arrays: shutil.rmtree(arrays / "ocdbt.process_0"),
        lambda arrays: (arrays / "manifest.ocdbt").write_bytes(b""),
        lambda arrays: (arrays / "_METADATA").write_text("{}"),
    ],
)
def test_a_missing_or_changed_file_is_damage(saved, damage):
    damage(saved.folder / "2/arrays")
    assert saved.resume().note["step"] == 1
    assert names(saved) == ["1", "best", "damaged-2"]


@pytest.mark.parametrize("layout", [{"use_ocdbt": False}, {"use_zarr3": True}])
def test_another_layout_is_read_by_orbax_without_a_word(saved, layout, caplog):
    writer = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**layout))
    writer.save((saved.folder / "best/arrays").resolve(), {"weights/w": WEIGHTS["w"]}, force=True)
    assert quick_weights(Path("run"), 0) is None
    np.testing.assert_array_equal(StoredRun(Path("run"), None).weights()["w"], WEIGHTS["w"][0])
    assert "damaged" not in caplog.text


def test_a_first_save_that_cannot_be_read_back_stops_and_removes_nothing(saved, monkeypatch):
    pack = orbax_io.pack
    monkeypatch.setattr(orbax_io, "pack", lambda *given: (WEIGHTS, pack(*given)[1]))
    with pytest.raises(TrainingError, match="saved a moment ago"):
        Checkpoints(Path("run"), background=True).save(3, {"w": np.ones(2)}, {})
    assert {"1", "2"} <= set(names(saved))


@pytest.mark.parametrize(
    "weights",
    [{"none": np.zeros((1, 0, 3), jnp.bfloat16), "one": np.ones(1)}, {"a": np.zeros((1, 0))}, {}],
)
def test_empty_arrays_are_saved(weights):
    Checkpoints(Path("run")).save_best(weights)
    assert digest(Checkpoints(Path("run")).best()) == digest(weights)
    assert digest(quick_weights(Path("run"), slice(None))) == digest(weights)
