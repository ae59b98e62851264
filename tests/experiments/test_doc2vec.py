import json
from pathlib import Path

import numpy as np
import pytest

import wordlab
from wordlab.experiments import doc2vec

SETTINGS = {"vector_size": 8, "epochs": 10, "sample": 0}


def text(topic, seed):
    return " ".join(f"{topic}{n}" for n in np.random.default_rng(seed).integers(20, size=30))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """In input order: 10 test documents, one with no known word, and 60 for training."""
    folder = tmp_path_factory.mktemp("doc2vec")
    for split, seeds in {"test": range(100, 105), "train": range(10, 40)}.items():
        for topic in "ab":
            (home := folder / "data" / split / topic).mkdir(parents=True)
            for seed in seeds:
                extra = " testonly" * 5 * (split == "test")
                (home / f"{seed}.txt").write_text(text(topic, seed) + extra)
    (folder / "data/train/a/0.txt").write_text("unheard of")
    doc2vec.run(doc2vec.Config(data=folder / "data", out=folder / "run", **SETTINGS))
    return folder / "run"


def test_test_documents_are_inferred_and_all_vectors_are_in_input_order(run):
    vectors = np.load(run / "doc_vectors.npy")
    assert vectors.any(axis=1).tolist() == [True] * 10 + [False] + [True] * 60
    assert "testonly" not in (run / "vocabulary.json").read_text()
    np.testing.assert_array_equal(vectors[[5]], wordlab.load(run).predict([text("b", 100)]))
    metrics = json.loads((run / "result.json").read_text())["metrics"]
    assert (metrics["test_accuracy"], metrics["zero_vectors"]) == (1, 1)


def test_a_b_a_and_a_again_after_a_reload(run, cli):
    a, b = text("a", 1), text("b", 2)
    model = wordlab.load(run)
    first, other, second = (model.predict([one])[0] for one in (a, b, a))
    Path("new.txt").write_text(f"{b}\n\nzzzz\n{a}\n")
    ended = cli("--predict", run, "--input", "new.txt", "--output", "new.npy")
    assert "2 of 4 document(s) have no known word" in ended.err
    np.testing.assert_array_equal(np.load("new.npy"), [other, np.zeros(8), np.zeros(8), first])
    assert first.tobytes() == second.tobytes() != other.tobytes()


def test_without_labels_there_are_vectors_and_no_probe():
    Path("corpus.txt").write_text("\n".join([text("a", 0), "", text("b", 0)]))
    result = doc2vec.run(doc2vec.Config(data="corpus.txt", out="run", **SETTINGS))
    assert "test_accuracy" not in result["metrics"]
    assert np.load("run/doc_vectors.npy").any(axis=1).tolist() == [True, False, True]


def test_inference_joins_the_phrases_that_training_found():
    Path("corpus.txt").write_text("\n".join(f"{text('a', n)} new york" for n in range(20)))
    doc2vec.run(doc2vec.Config(data="corpus.txt", out="run", phrases=True, **SETTINGS))
    vectors = wordlab.load("run").predict(["New York", "york new"])
    assert vectors.any(axis=1).tolist() == [True, False]


def test_mistakes_are_named(run, cli):
    Path("new.csv").write_text("text,kind\na1 a1 a2 a2,x\n")
    ended = cli("--predict", run, "--input", "new.csv", "--output", "out.csv")
    assert ended.code == 2 and "should end in .npy" in ended.err
    ended = cli("--experiment", "doc2vec", "--data", "new.csv", "--label-column", "knid")
    assert ended.code == 2 and "no column 'knid'" in ended.err


def test_a_stored_run_keeps_its_steps():
    stored, new = doc2vec.Config.restored({}).recipe(), doc2vec.Config().recipe()
    assert (stored.step_version, new.step_version) == (2, 3)
    assert stored.shape() == stored.inference_shape() == (32, 32, 0, 32)
    assert (new.shape(), new.inference_shape()) == ((32, 32, 0, 12), (32, 32, 0, 64))
