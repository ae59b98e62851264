"""Revisions and incomplete copies, in a cache of the test's own with the hub turned off."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants

from wordlab import InputError, load_checkpoint
from wordlab.experiments.bert import Config, run
from wordlab.research.data.io.hub import ModelFiles

FIXTURES = Path(__file__).parents[2] / "fixtures/encoders"
REPOSITORY = Path("hub/models--owner--model")
OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    huggingface_hub.close_session()


def cached(name, commit, branch="main"):
    (ref := REPOSITORY / "refs" / branch).parent.mkdir(parents=True, exist_ok=True)
    ref.write_text(commit)
    return Path(shutil.copytree(FIXTURES / name, REPOSITORY / "snapshots" / commit))


@pytest.mark.slow
def test_a_revision_is_read_and_a_run_resumes_at_its_commit(cli):
    cached("distilbert-classifier", OLD, "refs/pr/1")
    cached("bert-tagger", NEW)
    for revision in (OLD, "refs/pr/1"):
        assert load_checkpoint(f"owner/model@{revision}").classes == ["no", "maybe", "yes"]
    Path("in.txt").write_text("the river\n")
    flags = "--predict", "owner/model@refs/pr/1", "--input", "in.txt", "--output", "out.csv"
    assert cli(*flags).code == 0 and "predicted_label" in Path("out.csv").read_text()

    settings = {"checkpoint": "owner/model", "epochs": 0}
    run(Config(**settings, out="run"))
    assert json.loads(Path("run/config.json").read_text())["commits"] == {"owner/model": NEW}
    Path("run/result.json").unlink()
    (REPOSITORY / "refs/main").write_text(OLD)
    assert run(Config(**settings, out="run"))["status"] == "finished"
    assert load_checkpoint("run").classes != load_checkpoint("owner/model").classes


@pytest.mark.parametrize(
    "file",
    [
        "modules.json",
        "1_Pooling/config.json",
        "sentence_bert_config.json",
        "config_sentence_transformers.json",
        "tokenizer_config.json",
        "config.json",
        "model.safetensors",
    ],
)
def test_an_incomplete_copy_gives_no_vectors(file):
    (cached("mpnet-sentences", OLD) / file).unlink()
    with pytest.raises(InputError, match=f"incomplete: it lacks {file}"):
        load_checkpoint("owner/model").embed(["the river"])


def test_a_file_that_the_hub_is_known_to_lack_is_not_missed():
    (cached("mpnet-sentences", OLD) / "modules.json").unlink()
    (REPOSITORY / ".no_exist" / OLD).mkdir(parents=True)
    (REPOSITORY / ".no_exist" / OLD / "modules.json").touch()
    assert not load_checkpoint("owner/model").pretrained.pooling.lacking


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (RuntimeError("Data processing error: CAS service error"), "HF_HUB_DISABLE_XET"),
        (OSError(28, "No space left on device"), "HF_HOME"),
    ],
)
def test_a_failed_download_gives_its_remedy(error, remedy, monkeypatch):
    def fail(*names, **settings):
        raise error

    monkeypatch.setattr(huggingface_hub, "snapshot_download", fail)
    with pytest.raises(InputError, match=remedy):
        load_checkpoint("owner/model")


def test_the_base_of_an_adapter_is_a_commit_with_the_model_at_its_top():
    top = cached("bert-tagger", OLD)
    assert ModelFiles("owner/model").as_base == f"owner/model@{OLD}"
    shutil.copytree(FIXTURES / "bert-tagger", top / "export")
    assert ModelFiles("owner/model").as_base is None
    assert ModelFiles(str(top)).as_base == top.resolve() / "export"
