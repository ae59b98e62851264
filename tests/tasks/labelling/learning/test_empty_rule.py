import itertools

import numpy as np
import pandas as pd
import pytest

import wordlab
from wordlab.research.data.text.spelling import plain
from wordlab.research.tasks.labelling.features.empty_answers import answer_kinds
from wordlab.research.tasks.labelling.inputs.dataset import make_dataset
from wordlab.research.tasks.labelling.learning.empty_rule import EmptyEvidence

REAL = {"my pin is blocked": "pin", "where is my card": "card"}
JUNK = dict.fromkeys(["N/A", "-", "don't know"], "junk")
NEW = ["Set a new PIN", "nope", "keine Angabe"]


def outcomes(labelled, keywords=None, multi_label=False):
    """For each of `NEW`, the classes that it can get."""
    cells = [tuple(filter(None, [name])) for name in labelled.values()]
    dataset = make_dataset(list(labelled), cells, multi_label)
    rule = EmptyEvidence.of(dataset.bags.texts, dataset.labels, keywords or {}).rule()
    classes, kinds = np.array(dataset.labels.classes), answer_kinds(map(plain, NEW))
    probs = np.full((len(NEW), len(classes)), 1 / len(classes), np.float32)
    rule.apply(probs, kinds, multi_label)
    assert multi_label or probs.sum(axis=1) == pytest.approx(1)
    likeliest = (probs > 0) & np.isclose(probs, probs.max(axis=1, keepdims=True))
    return [" ".join(classes[row]) for row in likeliest & ~rule.leaves_blank(kinds)[:, None]]


@pytest.mark.parametrize(
    ("labelled", "expected"),
    [
        ({}, ["card pin", "", ""]),
        (JUNK, ["card pin", "junk", "junk"]),
        (JUNK | {"asdf": "junk", "2024-03-01": "junk"}, ["card pin", "junk", "junk"]),
        ({"n/a": "other", "nice weather": "other"}, ["card other pin", "other", "other"]),
        ({"nah": "refusal"}, ["card pin refusal", "card pin refusal", ""]),
        ({"that is false": "no"}, ["card no pin", "card no pin", ""]),
        ({"nah": "no", "nothing": "no"}, ["card no pin", "card no pin", "no"]),
        (JUNK | {"nah": "refusal"}, ["card pin refusal", "card junk pin refusal", "junk"]),
    ],
)
def test_the_labels_say_what_becomes_of_empty_answers(labelled, expected):
    assert outcomes(REAL | labelled) == expected


def test_keywords_and_several_labels_do_too():
    labelled = REAL | {"12345": "junk"}
    assert outcomes(labelled, {"junk": ["n/a", "no comment"]}) == ["card pin", "junk", "junk"]
    assert outcomes(labelled, {"junk": ["?", "xxx"]}) == ["card junk pin", "", ""]
    assert outcomes(REAL | JUNK, multi_label=True) == ["card pin", "junk", "junk"]
    assert outcomes(REAL | {"n/a": ""}, multi_label=True) == ["card pin", "", ""]


@pytest.mark.slow
@pytest.mark.parametrize("empty", [["N/A", "-", "don't know", "nada", "?", "rien"], []])
def test_a_run_its_estimate_and_its_predictions_follow_the_rule(cli, empty):
    words = {"pin": "pin code blocked digits reset", "card": "card post late arrive courier"}
    rows = [
        (" ".join(some), name)
        for name in words
        for some in itertools.combinations(words[name].split(), 2)
    ]
    rows += [*((text, "none") for text in empty), ("no comment", ""), ("a b c", "")]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv("data.csv", index=False)
    flags = "--data", "data.csv", "--folds", 3, "--out", "run"
    assert cli("--experiment", "classifier", *flags).code == 0
    stored = pd.read_csv("run/predictions.csv")[-2:]
    for found in (stored, wordlab.load("run").predict(["keine Angabe", "k a set"])):
        (label, confidence, reason), (real, *_) = found.iloc[:, -3:].fillna("").to_numpy()
        assert (label, round(confidence)) == (("none", 1) if empty else ("", 0))
        assert "an empty answer" in reason and real in words
    with np.load("run/validation_0.npz") as held_out:  # the classes are card, none and pin
        texts = make_dataset([text for text, _ in rows], [None] * len(rows)).texts
        is_empty = np.isin(texts, empty)[held_out["rows"]]
        assert not empty or (held_out["predicted"][:, 1] == is_empty).all()
