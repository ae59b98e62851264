"""Subwords, phrases, and training on from earlier vectors, through whole runs."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from gensim.models.fasttext import load_facebook_model, load_facebook_vectors

import wordlab
from wordlab.experiments import word2vec
from wordlab.research.algorithms.vectors import unit
from wordlab.research.tasks.embeddings.formats.vectors import read_vectors

pytestmark = pytest.mark.slow

CITIES = ["new york", "москва", "paris", "zürich", "oslo", "lisbon"]
FRUITS = ["apple", "pear", "plum", "яблоко", "lime", "cherry"]
QUICK = {"sample": 0, "epochs": 5}


def corpus(path, *topics):
    rng = np.random.default_rng(0)
    path.write_text("\n".join(" ".join(rng.choice(t, 10)) for t in topics * 200), "utf-8")
    return path


def nearest(model, words):
    return model.predict(words, topn=1)["neighbor_1"].str.replace("_", " ").tolist()


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    data = corpus(tmp_path_factory.mktemp("subwords") / "corpus.txt", CITIES, FRUITS)
    return {"data": data, "subwords": True, "phrases": True, "vector_size": 8, **QUICK}


@pytest.fixture(scope="module")
def run(settings):
    out = settings["data"].with_name("run")
    word2vec.run(word2vec.Config(**settings, out=out, query_words=("Pariss",)))
    return out


def test_gensim_opens_the_model_with_the_same_vectors_for_unseen_words_too(run):
    model, theirs = wordlab.load(run), load_facebook_model(run / "subwords.bin")
    assert theirs.wv.index_to_key == model.words and theirs.sg
    words = [*model.words, "москвы", "zürichsee", "apples", "яблоки"]
    assert model.embed(words).any(axis=1).all()
    np.testing.assert_allclose(model.embed(words), theirs.wv[words], atol=1e-5)
    np.testing.assert_array_equal(theirs.syn1neg, model.variables["params"]["outputs"])
    np.testing.assert_array_equal(model.module.apply(model.variables, 3), model.vectors[3])
    found = read_vectors(run, ["москвы", "paris"])
    np.testing.assert_allclose(found.vectors, model.embed(["paris", "москвы"]), atol=1e-5)


def test_misspelt_words_and_phrases_get_neighbours_of_their_topic(run):
    model = wordlab.load(run)
    assert "new_york" in model.words and "york" not in model.words
    assert model.tokenize(["In New York, new!"]) == [["in", "new_york", "new"]]
    assert set(nearest(model, ["New York", "Москвы", "lisbonn"])) <= set(CITIES)
    assert set(nearest(model, ["aple", "cherries"])) <= set(FRUITS)
    assert model.predict(["", "qqqq"]).isna().all(axis=None)
    page = (run / "report.html").read_text("utf-8")
    assert "new_york (" in page and "pariss" in page


def test_training_on_adds_words_keeps_the_absent_ones_and_resumes_exactly(run, cli):
    data = corpus(Path("more.txt"), ["new york", "paris", "madrid"], ["apple", "pear", "mango"])
    flags = ["--experiment", "word2vec", "--data", data, "--vectors", run, "--sample", 0]
    whole = word2vec.run(word2vec.Config(data=data, vectors=run, out="whole", **QUICK))
    assert cli(*flags, "--epochs", 5, "--out", "paused", "--stop-after", 7).code == 0
    assert cli("--resume", "paused").code == 0 and whole["step"] > 7
    assert Path("paused/subwords.bin").read_bytes() == Path("whole/subwords.bin").read_bytes()

    before, after = wordlab.load(run), wordlab.load("whole")
    assert after.words[:-2] == before.words and set(after.words[-2:]) == {"madrid", "mango"}
    moved = (after.vectors[:-2] != before.vectors).any(axis=1)
    assert set(np.array(before.words)[moved]) == {"new_york", "paris", "apple", "pear"}
    madrid, mango, oslo, plum = unit(after.embed(["madrid", "mango", "oslo", "plum"]))
    assert madrid @ oslo > madrid @ plum and mango @ plum > mango @ oslo
    words = [*after.words, "москвы", "mangos"]
    theirs = load_facebook_vectors("whole/subwords.bin")
    np.testing.assert_allclose(after.embed(words), theirs[words], atol=1e-5)


@pytest.mark.parametrize("subwords", [False, True])
def test_training_starts_from_a_files_vectors(tmp_path, subwords):
    (file := tmp_path / "glove.txt").write_text("Paris 1 2 3\napple -1 0 2\nabsent 4 4 4\n")
    data = corpus(tmp_path / "corpus.txt", ["paris", "parisian", "apple"])
    still = {"alpha": 1e-9, "min_alpha": 0, "epochs": 1, "model": "cbow", "subwords": subwords}
    word2vec.run(word2vec.Config(data=data, vectors=file, out=tmp_path / "run", **still))
    file.unlink()
    model = wordlab.load(tmp_path / "run")
    assert model.words[:3] == ["Paris", "apple", "absent"] and len(model.words) == 5
    wanted = [[1, 2, 3], [-1, 0, 2], [4, 4, 4]]
    np.testing.assert_allclose(model.embed(["paris", "apple", "absent"]), wanted, atol=1e-4)
    (new,) = unit(model.embed(["parisian"]))
    assert new.any() and (new @ [1, 2, 3] > 0.999 * 14**0.5) == subwords


def test_a_released_run_is_trained_on_with_its_output_vectors(tmp_path):
    earlier = shutil.copytree(
        Path(__file__).parents[1] / "fixtures/word2vec/format-1", tmp_path / "a"
    )
    before = wordlab.load(earlier)
    data = corpus(tmp_path / "corpus.txt", [*before.words[:5], "zzzz"])
    still = {"alpha": 1e-9, "min_alpha": 0, "epochs": 1}
    word2vec.run(word2vec.Config(data=data, vectors=earlier, out=tmp_path / "b", **still))
    after = wordlab.load(tmp_path / "b")
    assert after.words == [*before.words, "zzzz"]
    for name, table in before.variables["params"].items():
        assert table[:5].all()
        np.testing.assert_allclose(after.variables["params"][name][:-1], table, atol=1e-5)


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--vectors", "RUN", "--vector-size", 9], "made with --vector-size 8, not 9"),
        (["--vectors", "RUN", "--min-n", 2], "Leave out --min-n"),
        (["--vectors", "nowhere.bin"], "does not exist"),
        (["--vectors", Path(__file__).parents[1] / "fixtures/doc2vec/format-1"], "a doc2vec run"),
        (["--subwords", "--min-n", 7], "above --max-n 6"),
        (["--subwords", "--bucket", 10**9], "Lower --bucket"),
    ],
)
def test_settings_that_do_not_fit_are_refused(run, settings, cli, flags, message):
    flags = [run if flag == "RUN" else flag for flag in flags]
    ended = cli("--experiment", "word2vec", "--data", settings["data"], "--out", "new", *flags)
    assert ended.code == 2 and message in ended.err
    assert not Path("new/config.json").exists()
