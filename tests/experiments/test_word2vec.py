import dataclasses
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from gensim.models import KeyedVectors

import wordlab
from wordlab.experiments import word2vec
from wordlab.research.data.text.corpus import Corpus
from wordlab.research.tasks.embeddings.training.sgd import Recipe, training
from wordlab.research.train.fit import fit
from wordlab.research.train.sharding import Placement

pytestmark = pytest.mark.slow

CITIES = ["new_york", "東京", "paris", "<b>rome</b>", "oslo"]
FRUITS = ["apple", "pear", "plum", "=fig", "lime"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("word2vec")
    rng = np.random.default_rng(0)
    lines = [" ".join(rng.choice(topic, 10)) for topic in [CITIES, FRUITS] * 200]
    (folder / "corpus.txt").write_text("\n".join(lines), "utf-8")
    config = word2vec.Config(
        data=folder / "corpus.txt",
        out=folder / "run",
        tokenizer="whitespace",
        vector_size=8,
        sample=0,
        epochs=5,
        seeds=2,
        query_words=("<b>rome</b>", "zzzz"),
    )
    word2vec.run(config)
    (folder / "corpus.txt").unlink()
    return folder / "run"


def test_gensim_reads_the_vectors_whole_and_finds_the_same_neighbours(run):
    keyed, model = KeyedVectors.load_word2vec_format(run / "vectors.txt"), wordlab.load(run)
    assert keyed.index_to_key == model.words and set(model.words) == {*CITIES, *FRUITS}
    np.testing.assert_allclose(keyed.vectors, model.vectors, rtol=1e-5)
    answer = model.predict(["New York"], topn=4).iloc[0]
    assert set(answer.filter(like="neighbor")) == set(CITIES[1:])
    assert answer["similarity_1"] == pytest.approx(keyed.most_similar("new_york")[0][1], abs=1e-4)


@pytest.mark.parametrize("name, header", [("words.txt", ""), ("words.csv", "Word\n")])
def test_an_unknown_word_is_named_and_the_other_rows_are_answered(run, cli, name, header):
    Path(name).write_text(header + "Apple\nzzzz\n\n東京\n", "utf-8")
    ended = cli("--predict", run, "--input", name, "--output", "near.csv", "--topn", 2)
    assert ended.code == 0 and "'zzzz'" in ended.err
    table = pd.read_csv("near.csv", keep_default_na=False)
    assert table.iloc[:, 0].tolist() == ["Apple", "zzzz", "", "東京"]
    assert list(table.columns[1:]) == [
        "neighbor_1",
        "similarity_1",
        "neighbor_2",
        "similarity_2",
    ]
    apple, unknown, blank, tokyo = table["neighbor_1"]
    assert apple.lstrip("'") in FRUITS and unknown == blank == "" and tokyo in CITIES


def test_only_unknown_words_still_give_a_table(run):
    table = wordlab.load(run).predict(["zzzz"], topn=50)
    assert table.shape == (1, 18) and table.isna().all(axis=None)


def test_speed_counts_every_word_read_by_every_seed(run):
    result = json.loads((run / "result.json").read_text())
    speed = 2 * 5 * 4000 / result["seconds"]["train"]
    assert result["metrics"] == {"words_per_second": pytest.approx(speed)}


def test_the_report_keeps_words_as_text_and_says_what_it_lacks(run):
    page = (run / "report.html").read_text("utf-8")
    assert "&lt;b&gt;rome&lt;/b&gt;" in page and "<b>rome" not in page
    assert "without neighbours: &#39;zzzz" in page and "No analogy or wordsim353 score" in page


@pytest.mark.parametrize(
    "content, flags, message",
    [
        ("", [], "is empty"),
        ("...\n", [], "1 training document(s), with 0 words"),
        ("a b a\n", [], "--min-count 5 leaves 0 word(s)"),
        ("a b\n", ["--negative", 0], "--output-layer hierarchical"),
        ("a b\n", ["--alpha", 1e-5], "Lower --min-alpha"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, content, flags, message):
    Path("corpus.txt").write_text(content)
    ended = cli("--experiment", "word2vec", "--data", "corpus.txt", "--out", "run", *flags)
    assert ended.code == 2 and message in ended.err
    assert not Path("run").exists()


def test_only_a_large_corpus_gets_larger_steps():
    recipe = Recipe("skipgram", epochs=3)
    sizes = [
        recipe.accelerator_step(SimpleNamespace(counts=[n])) for n in (10**5, 4 * 10**6, 10**9)
    ]
    assert sizes == [1024, 2048, 8192]


def test_a_run_keeps_an_accelerators_steps_on_the_cpu(monkeypatch):
    config = dataclasses.replace(word2vec.TINY, out="moved")
    with monkeypatch.context() as patch:
        patch.setattr(Placement, "accelerated", True)
        patch.setattr(Recipe, "accelerator_step", lambda *_: 2048)
        word2vec.run(dataclasses.replace(config, stop_after=3))
    asked = word2vec.run(dataclasses.replace(config, out="asked", step_words=2048))
    assert word2vec.run(config)["params_sha256"] == asked["params_sha256"]
    assert asked["step"] < word2vec.run(dataclasses.replace(config, out="usual"))["step"]


def test_a_stored_cbow_run_keeps_its_steps():
    stored, new = word2vec.Config.restored({"model": "cbow"}), word2vec.Config(model="cbow")
    assert (stored.recipe().shape(), new.recipe().shape()) == ((16, 32, 5, 32), (32, 32, 5, 16))
    second = word2vec.Config.restored({"model": "cbow", "step_version": 2})
    assert [x.recipe().shape(subwords=True).noise for x in (stored, second, new)] == [48, 48, 16]


@pytest.mark.parametrize("version, fallen", [(2, 1 / 2), (3, 1 / 4)])
def test_cbows_rate_falls_later_from_version_3(version, fallen):
    corpus = Corpus(["a b c"], min_count=1)
    recipe = Recipe("cbow", vector_size=2, epochs=2, alpha=1, min_alpha=0, step_version=version)
    history = fit(*training(corpus, recipe)).history
    assert [record["alpha"] for record in history] == [1, 1 - fallen]


def test_a_word_a_line_and_a_score_from_few_pairs_are_warned_of(cli):
    words = ["tiger", "cat", "book", "paper", "plane", "car", "train"]
    Path("list.txt").write_text("\n".join(words * 5))
    ended = cli("--experiment", "word2vec", "--data", "list.txt", "--epochs", 1, "--out", "run")
    assert "No document has two known words" in ended.err
    assert "wordsim353 means little: only 5 of the English test's 353" in ended.err
