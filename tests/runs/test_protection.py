import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from wordlab.research.data.io.outputs import write_array, write_form
from wordlab.research.data.io.tables import Table

RELEASE = Path(__file__).parents[1] / "fixtures/release-2"


@pytest.fixture
def predict(cli):
    shutil.copytree(RELEASE / "finished/classifier", "run [1]")

    def run(output, model="run [1]"):
        return cli("--predict", model, "--input", RELEASE / "reviews.csv", "--output", output)

    return run


def test_no_output_overwrites_a_file_of_a_run(predict, cli):
    files = {path: path.read_bytes() for path in Path("run [1]").rglob("*") if path.is_file()}
    shutil.copytree("run [1]", "other")
    Path("link").symlink_to("run [1]")
    Path("link.json").symlink_to("run [1]/classifier.json")
    Path("run [1]/classifier.npz").rename("outside.npz")
    Path("run [1]/classifier.npz").symlink_to("../outside.npz")
    spellings = ["link/summary.json", "link.json", "run [1]/new/../classifier.json", "outside.npz"]
    nested = Path("run [1]/svm/checkpoints/best/note/metadata")
    for output in (*Path("run [1]").glob("*.*"), nested, *spellings, "other/classifier.json"):
        ended = predict(output)
        assert ended.code == 2 and "would overwrite" in ended.err, output
    assert "would overwrite" in cli("--compare", "other", "--output", "link/review.csv").err
    assert files == {path: path.read_bytes() for path in files}


def test_a_new_file_in_the_run_may_be_written_and_written_again(predict):
    for output in ("run [1]/new.csv", "run [1]/more/new.json") * 2:
        assert predict(output).code == 0 and Path(output).stat().st_size


def test_no_output_overwrites_a_file_of_a_checkpoint(predict, bert_folder):
    for path in filter(Path.is_file, bert_folder.rglob("*")):
        assert "would overwrite" in predict(path, bert_folder).err, path


@contextmanager
def room_for(size):
    """A limit on the size of files stands in for a full disk."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "xlsx"])
def test_a_full_disk_is_one_message_and_leaves_the_old_output(predict, kind):
    (output := Path(f"out.{kind}")).write_text("old")
    with room_for(1000):
        ended = predict(output)
    assert ended.code == 2 and "free space" in ended.err and "Traceback" not in ended.err
    assert output.read_text() == "old" and not list(Path().glob(".partial-*"))


def test_a_full_disk_is_named_for_a_workbook_and_for_an_arrays_last_bytes():
    with room_for(1000):
        with pytest.raises(OSError, match="too large.*out.npy"):
            write_array(Path("out.npy"), np.ones(500, "f"))
        with pytest.raises(OSError, match="too large"):
            write_form(Path("out.xlsx"), Table("", ["label"], [["a"]]), "label", ["a"])
    assert not list(Path().iterdir())
