import pickle
import random

import numpy as np
import pytest

from wordlab.estimators import TextClassifier
from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.inputs.dataset import read_dataset
from wordlab.research.tasks.labelling.keywords.class_files import read_classes
from wordlab.research.tasks.labelling.keywords.descriptions import (
    Descriptions,
    as_words,
    spelling_of,
)

DESCRIBED = {"billing": "charges, and refunds", "no": "", "Sci/Tech": "computers"}
NAMED = dict.fromkeys(DESCRIBED, "")
FILES = [
    ("a.json", '["billing", "no", "Sci/Tech"]', NAMED),
    ("a.json", '{"classes": ["billing", "no", "Sci/Tech"]}', NAMED),
    ("a.yaml", "- billing\n- no\n- Sci/Tech\n", NAMED),
    ("a.yaml", "billing\nno\nSci/Tech\n", NAMED),
    ("a.toml", 'classes = ["billing", "no", "Sci/Tech"]', NAMED),
    ("a.txt", "# mine\r\nbilling\r\n\r\nno\r\nSci/Tech", NAMED),
    ("a.csv", "billing\nno\nSci/Tech\n", NAMED),
    ("a.csv", "id,Name\n1,billing\n2,no\n3,Sci/Tech\n", NAMED),
    ("a.json", '{"billing": "charges, and refunds", "no": null, "Sci/Tech": ["computers"]}', None),
    ("a.yaml", "billing: charges, and\n  refunds\nno:\nSci/Tech:\n  description: computers", None),
    ("a.yaml", "- billing: charges, and refunds\n- no\n- {name: Sci/Tech, about: computers}", None),
    ("a.txt", "1. billing: charges, and refunds\n2. no:\n3. Sci/Tech\tcomputers\n", None),
    ("a.txt", "1. billing - charges, and refunds\n2. no\n3. Sci/Tech – computers\n", None),
    ("a.txt", "card - lost\ncard - new\n", {"card - lost": "", "card - new": ""}),
    ("a.tsv", "billing\tcharges, and refunds\nno\t\nSci/Tech\tcomputers\n", None),
    ("a.csv", "Codes;\nmeaning;label\ncharges, and refunds;billing\n;no\ncomputers;Sci/Tech", None),
]
WORDS = {
    "card_arrival": "card arrival post waiting delivery courier week envelope",
    "Refunds": "refund money back purchase merchant return shop receipt",
    "PinCode": "pin code blocked forgot digits unlock attempts wrong",
}


@pytest.mark.parametrize(("name", "content", "expected"), FILES)
def test_every_format_gives_the_same_classes(name, content, expected, tmp_path):
    (path := tmp_path / name).write_bytes(content.encode())
    assert read_classes(path) == (expected or DESCRIBED)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", "[]", "has no class"),
        ("a.json", '"billing"', "does not list"),
        ("a.json", '[["a", "b"], "c"]', "lists within lists"),
        ("a.yaml", "a: b: c\nd:", "Quote one that holds a colon"),
        ("a.yaml", "a:\n  b: c\nd:", "'a' has something else than a description"),
        ("a.csv", "class,description\na,one, two\nb,three\n", "comma"),
    ],
)
def test_a_slip_in_the_file_is_named(name, content, cause, tmp_path):
    (path := tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        read_classes(path)


def test_names_are_read_as_words():
    names = "card_arrival", "Sci/Tech", "CardArrival", "iPhone", "rec.sport", "C++"
    words = "card arrival", "Sci Tech", "Card Arrival", "iPhone", "rec sport", "C++"
    assert tuple(map(as_words, names)) == words


def test_only_a_name_that_fits_one_class_is_spelt_as_that_class():
    spelt = spelling_of(["top_up", "re-sign", "resign", "A", "12", "1"])
    typed = ["Top up", "TopUp", "top - up", "Re-Sign", "re sign", "A-", "1-2", "-1"]
    assert list(map(spelt, typed)) == [*["top_up"] * 3, "re-sign", *typed[4:]]


def test_keywords_and_labels_of_any_spelling_are_of_the_given_classes(tmp_path):
    (data := tmp_path / "a.csv").write_text("text,label\nadd money,Top up\nstolen,\nrefill,\n")
    (reviewed := tmp_path / "b.csv").write_text("text,label\nstolen,lost-card\n")
    said = Descriptions.of(
        {"top_up": "", "lost card": ""}, {"TopUp": ["add"], "top-up": ["refill"]}
    )
    assert said.keywords == {"top_up": ["add", "refill"]}
    labels = read_dataset(
        TextSource(str(data)), ["text"], reviewed=[reviewed], descriptions=said
    ).labels
    assert labels.classes == ["lost card", "top_up"]
    assert labels.targets.sum(axis=0).tolist() == [1, 1]
    model = TextClassifier(classes=["top_up", "lost"]).fit(["add money", "lost"], ["Top up", None])
    assert model.classes_.tolist() == ["Top up", "lost"]
    assert model.predict(["add money"]).tolist() == ["Top up"]


def corpus(sizes, seed=0):
    rng = random.Random(seed)
    labels = [name for name, size in zip(WORDS, sizes, strict=True) for _ in range(size)]
    return [" ".join(rng.sample(WORDS[name].split(), 4)) for name in labels], np.array(labels)


def test_names_alone_find_unequal_classes_in_new_texts_without_their_words():
    model = TextClassifier(classes=[*WORDS, "mortgage"]).fit(corpus((200, 60, 20))[0])
    model = pickle.loads(pickle.dumps(model))
    assert model.score(*corpus((30, 30, 30), seed=1)) > 0.95
    assert model.estimate_ is None
    assert model.classes_.tolist() == sorted([*WORDS, "mortgage"])
    label, _, reason = model.explain(["merchant receipt"]).iloc[0]
    assert label == "Refunds"
    assert reason in ("words: merchant, receipt", "words: receipt, merchant")


def test_a_class_may_have_a_description_or_keywords_or_take_the_rest():
    texts, labels = corpus((60, 60, 60))
    model = TextClassifier(classes={"a": "card arrival", "Other": None}, keywords={"b": ["refund"]})
    expected = [dict(zip(WORDS, ["a", "b", "Other"], strict=True))[name] for name in labels]
    assert model.fit(texts).score(texts, expected) > 0.95


@pytest.mark.slow
def test_labels_overrule_misleading_names():
    texts, labels = corpus((60, 60, 60))
    swapped = {0: "refund", 1: "card arrival", 2: "pin code"}
    y = np.array([list(WORDS).index(name) for name in labels])
    model = TextClassifier(classes=swapped).fit(texts, np.where(np.arange(180) % 2, y, -1))
    assert model.score(corpus((60, 60, 60), seed=1)[0], y) > 0.95


def test_names_that_the_texts_do_not_bear_out_give_a_warning_and_little_confidence(caplog):
    texts, _ = corpus((40, 40, 40))
    model = TextClassifier(classes=["Q1", "Q2"]).fit(texts)
    assert model.predict_proba(texts).max() < 0.6
    assert "2 class(es) are described by no word" in caplog.text


@pytest.mark.parametrize("texts", [["my refund"], ["my refund", "?"], ["my refund", "a card"]])
def test_a_tiny_corpus_follows_the_names(texts):
    model = TextClassifier(classes=["card", "refund"]).fit(texts)
    assert model.predict(["my refund"]).tolist() == ["refund"]


@pytest.mark.parametrize(
    ("classes", "y", "cause"),
    [
        ("billing", None, "does not list"),
        (["billing"], None, "at least two"),
        (["billing", "login"], [0, 1], "mix strings and numbers"),
        (["billing", "login"], [[0, 1], [1, 0]], "by its number"),
    ],
)
def test_a_slip_in_python_is_named(classes, y, cause):
    with pytest.raises(InputError, match=cause):
        TextClassifier(classes=classes).fit(["my invoice", "my password"], y)
