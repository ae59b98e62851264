import itertools
import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from wordlab import InputError, data, load, load_checkpoint
from wordlab.experiments.bert import Config, run
from wordlab.research.tasks.pretrained import pairs as pairing
from wordlab.research.tasks.pretrained.inference import Reader
from wordlab.research.tasks.pretrained.inputs import read_inputs
from wordlab.research.tasks.pretrained.pooling import Pooling
from wordlab.research.tasks.pretrained.similarity import PairBatches, PairMatches, similarity_loss
from wordlab.research.tasks.pretrained.similarity_report import match_ranks, warn_if_reversed

FIRSTS = ["great box", "Great  box", "poor thing", "it was broken", "it was broken", "lovely"]
SECONDS = ["superb", "a very great thing", "awful", "awful", "the box came", "poor thing"]
NO_NEGATIVES = [{1}, {0}, {3, 5}, {2, 4}, {2, 3}, set()]
"""For each pair, the others whose second text matches its first, or is a copy of it."""


def whole_loss(bert, truth, prompt=""):
    sides, unpooled, _ = zip(
        *(Reader(bert).prompted(x, prompt) for x in (FIRSTS, SECONDS)), strict=True
    )
    batch = PairBatches(sides, unpooled, truth, 6, 0, 1).at(0, 0)
    loss = jax.jit(similarity_loss(bert.network, bert.pooling))
    return loss(bert.weights, batch, {}, None)[0]


@pytest.mark.slow
def test_training_sees_the_vectors_that_embed_gives_and_no_false_negatives(tiny_bert):
    modes = ["cls", "max", "mean", "mean_sqrt_len_tokens"]
    pooling = Pooling(modes, True, prompts={"q": "it was "}, include_prompt=False, truncate_dim=56)
    bert, scores = replace(tiny_bert, pooling=pooling), np.linspace(0, 1, 6)
    firsts, seconds = Reader(bert).directions([FIRSTS, SECONDS], "qq")[0]
    cosines = firsts @ seconds.T
    wanted = np.mean((cosines.diagonal() - scores) ** 2)
    assert whole_loss(bert, scores, "it was ") == pytest.approx(wanted, rel=1e-4)
    for row, others in enumerate(NO_NEGATIVES):
        cosines[row, list(others)] = -np.inf
    wanted = -special.log_softmax(20 * cosines, axis=1).diagonal().mean()
    found = whole_loss(bert, PairMatches.of([FIRSTS, SECONDS]), "it was ")
    assert found == pytest.approx(wanted, rel=1e-4)


def test_a_rank_counts_different_wrong_texts_and_ties():
    matches = PairMatches.of([["a", "a", "b", "c"], ["x", "y", "y", "z"]])
    firsts, seconds = (
        np.array([[0, 2, 1], [0, 2, 1], [3, 1, 2], [1, 1, 1]]),
        np.eye(3)[[0, 1, 1, 2]],
    )
    assert match_ranks(firsts, seconds, matches).tolist() == [1, 3, 3]


def pairs(**columns):
    words = ["box", "thing", "great", "lovely", "awful", "broken"]
    rows = list(itertools.permutations(words, 3))
    table = pd.DataFrame({"text": [" ".join(x) for x in rows]})
    table["second"] = [f"it was {x[2]} {x[1]}" for x in rows]
    table.assign(**columns).to_csv("pairs.csv", index=False)
    return {"data": "pairs.csv", "pair_column": "second", "objective": "similarity"}


@pytest.mark.slow
def test_a_plain_bert_learns_scores_and_exports_its_vectors(bert_folder, cli):
    given = pairs(label=lambda table: 10 + 90 * table["second"].str.contains("great|lovely"))
    settings = {"learning_rate": 0.01, "dropout": 0, "accumulate": 2, "max_length": 16}
    prompted = Pooling(prompts={"q": "it was ", "d": "the "})
    replace(load_checkpoint(bert_folder).pretrained, pooling=prompted).export(Path("prompted"))
    settings |= {"prompt_name": "q", "pair_prompt_name": "d"}
    metrics = run(Config(checkpoint="prompted", out="run", **given, **settings))["metrics"]
    assert metrics["test_spearman"] > 0.75 > metrics["untuned_test_spearman"]

    model = load("run")
    splits = data.load("pairs.csv", pair_column="second", kind="scores", hold_out=True)
    for name, split in ("test", splits.test), ("validation", splits.validation):
        wanted = stats.spearmanr(model.score(split.texts, split.pairs), split.scores).statistic
        assert metrics[f"{name}_spearman"] == pytest.approx(wanted)
    assert cli("--predict", "run", "--input", "pairs.csv", "--output", "out.csv").code == 0
    found, exported = pd.read_csv("out.csv"), load_checkpoint("run/export")
    np.testing.assert_allclose(exported.score(found.text, found.second), found.score, atol=1e-5)
    assert "pooler" in exported.variables["params"]
    assert exported.pretrained.pooling == prompted._replace(
        max_length=16, pair_prompt_names=[*"qd"]
    )
    assert exported.max_length == model.max_length == 16
    assert json.loads(Path("run/export/config.json").read_text())["architectures"] == ["BertModel"]
    assert model.predict(["box", "box"], ["", "box"]).score.isna().tolist() == [True, False]
    with pytest.raises(InputError, match="compares pairs"):
        model.predict(["box"])


@pytest.mark.slow
def test_pairs_alone_give_the_same_loss_and_weights_under_pmap(bert_folder, on_devices):
    given = pairs() | {"checkpoint": bert_folder, "dropout": 0, "epochs": 8, "optimizer": "sgd"}
    given |= {"learning_rate": 0.05, "batch_size": 30}
    one = run(Config(out="one", **given))["metrics"]
    on_devices(4)
    four = run(Config(out="four", parallel="pmap", **given))["metrics"]
    assert one == pytest.approx(four) and {"test_mrr", "untuned_test_mrr"} < one.keys()
    records = (pd.read_json(f"{x}/fine_tuning/metrics.jsonl", lines=True) for x in ("one", "four"))
    losses = [x["loss"].to_numpy() for x in records]
    np.testing.assert_allclose(*losses, rtol=1e-3)
    assert losses[0][-3:].mean() < 0.9 * losses[0][0]
    vectors = [x.embed(FIRSTS) for x in (load("one"), load("four"), load_checkpoint(bert_folder))]
    assert abs(vectors[0] - vectors[1]).max() < 1e-4 < 0.01 < abs(vectors[0] - vectors[2]).max()


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({}, {"accumulate": 2}, "Leave out --accumulate"),
        ({}, {"pair_column": None}, "learns from pairs"),
        ({}, {"prompt_name": "query"}, "no prompt named"),
        ({"score": range(120)}, {}, "If 'score' holds scores"),
        ({"label": ["entailment", "contradiction"] * 60}, {}, "Replace each with a number"),
        ({"label": 1}, {"objective": "regression"}, "Every score is 1"),
        ({"label": 1}, {}, 'give --label-column ""'),
    ],
)
def test_mistakes_are_found_before_training(columns, settings, message):
    with pytest.raises(InputError, match=message):
        read_inputs(Config(**pairs(**columns) | settings))


def test_a_blank_label_column_means_pairs_alone():
    labelled = read_inputs(Config(**pairs(label="faq"), label_column="")).labelled
    wanted = data.load("pairs.csv", pair_column="second", kind="texts", hold_out=True)
    assert not len(labelled.train.labels)
    assert [text.partition(" \x1e")[0] for text in labelled.test.texts] == wanted.test.texts


@pytest.mark.parametrize("grades", [(0, 1), (False, True), ("No", "yes")])
def test_grades_have_one_split_as_classes_and_as_scores(grades):
    given = pairs(label=[grades[row % 3 == 0] for row in range(120)])
    test = read_inputs(Config(**given)).labelled.test
    as_classes, as_scores = (
        data.load("pairs.csv", pair_column="second", kind=kind, hold_out=True).test
        for kind in (None, "scores")
    )
    assert (
        [text.partition(" \x1e")[0] for text in test.texts] == as_classes.texts == as_scores.texts
    )
    assert test.labels.tolist() == as_classes.labels.tolist() == as_scores.scores.tolist()
    assert read_inputs(Config(**given, score_split_version=1)).labelled.test.texts != test.texts


@pytest.mark.slow
def test_distances_in_place_of_similarities_get_a_warning(tiny_bert, caplog):
    config = Config(**pairs(label=range(120)))
    train = read_inputs(config).labelled.train
    firsts, seconds = Reader(tiny_bert).directions(pairing.columns(train.texts, paired=True))[0]
    for sign in 1, -1:
        caplog.clear()
        warn_if_reversed(tiny_bert, config, train._replace(labels=sign * (firsts * seconds).sum(1)))
        assert ("run backwards" in caplog.text) == (sign < 0)
