"""Edited copies are found, and texts that only resemble each other stay apart."""

import random

import numpy as np
import pytest

from wordlab.research.data.datasets.documents import Document
from wordlab.research.data.datasets.splits import split_labelled, training_texts
from wordlab.research.data.text import likeness
from wordlab.research.data.text.copies import copy_groups
from wordlab.research.tasks.tagging.corpus import split_corpus
from wordlab.research.tasks.tagging.readers import Tagged
from wordlab.research.tasks.translation.corpus import Pair, split_pairs

HEADER = (
    "This came through the form on our site. Do not reply to it, and keep all that it says to"
    " yourself, as the rules for the data of our customers demand of every one of us."
)
FORM = "Dear {}, the parcel that you ordered from us is {} at the desk in the hall"
EDITS = {
    "drop": lambda words, at: words[:at] + words[at + 1 :],
    "add": lambda words, at: [*words[:at], "really", *words[at:]],
    "swap": lambda words, at: words[:at] + words[at : at + 2][::-1] + words[at + 2 :],
    "replace": lambda words, at: [*words[:at], "Smith", *words[at + 1 :]],
    "typos": lambda words, at: [word + "x" * (n % 4 == at % 4) for n, word in enumerate(words)],
    "prefix": lambda words, at: ["RE: FW:", f"RT @user{at}: [urgent]", *words],
    "cut": lambda words, at: [*words[:7], words[7][:2] + "…"],
}


def sentences(count, length=12, seed=0):
    rng = random.Random(seed)
    words = ["".join(rng.choices("abcdefghijklmnop", k=5)) for _ in range(2000)]
    return [" ".join(rng.sample(words, length)) for _ in range(count)]


def edited(text, kind, at):
    return " ".join(EDITS[kind](text.split(), at % len(text.split())))


def with_copies(texts, kind="drop", copies=2):
    """The originals, and then each round of their copies."""
    rounds = range(copies)
    return texts + [edited(text, kind, n + 5 * r) for r in rounds for n, text in enumerate(texts)]


@pytest.mark.parametrize("form", ["{}", HEADER + "\n{}", "{} " + HEADER])
@pytest.mark.parametrize("kind", EDITS)
def test_edited_copies_are_found_and_a_shared_header_makes_none(kind, form):
    texts = map(form.format, with_copies(sentences(30), kind))
    assert copy_groups(texts).tolist() == [*range(30)] * 3


def test_three_rare_words_are_enough_to_know_a_copy_that_lacks_one():
    assert copy_groups(with_copies(sentences(30, 3))).tolist() == [*range(30)] * 3


def test_short_texts_under_a_long_header_stay_apart():
    bodies = [*sentences(40, 3), "yes", "no thanks"]
    assert copy_groups(f"{HEADER} {body}" for body in bodies).tolist() == [*range(42)]


def test_short_texts_that_resemble_each_other_stay_apart():
    things = ["pin", "password", "card", "address", "limit", "name"]
    texts = [f"{start} my {thing}" for start in ("how do I change", "reset") for thing in things]
    assert copy_groups(texts).tolist() == [*range(12)]


def test_texts_that_share_the_longer_of_two_sentences_stay_apart():
    texts = map("{}. {}.".format, sentences(10, 14) * 2, sentences(20, 7, seed=1))
    assert copy_groups(texts).tolist() == [*range(20)]


@pytest.mark.parametrize(("first", "letters", "length"), [(0x4E00, 2000, 25), (0x0E01, 46, 70)])
def test_copies_are_found_in_a_script_without_spaces(first, letters, length):
    rng = random.Random(0)
    texts = ["".join(chr(first + rng.randrange(letters)) for _ in range(length)) for _ in range(20)]
    copies = [text[:at] + text[at + 2 :] for at, text in enumerate(texts)]
    assert copy_groups(texts + copies).tolist() == [*range(20)] * 2


def test_long_texts_may_differ_in_many_places():
    texts = sentences(10, 400)
    copies = [" ".join(word for n, word in enumerate(text.split()) if n % 15) for text in texts]
    assert copy_groups(texts + copies).tolist() == [*range(10)] * 2


def test_a_chain_of_edits_is_one_group_unless_it_runs_on():
    words = sentences(1, 600)[0].split()
    chain = [" ".join(words[start : start + 15]) for start in range(585)]
    assert not copy_groups(chain[:20]).any()
    assert np.bincount(copy_groups(chain)).max() <= 50


def test_the_order_of_the_rows_changes_nothing():
    rng = random.Random(0)
    texts = [" ".join(rng.choices(["up", "down", "left", "right"], k=10)) for _ in range(300)]
    groups, backwards = copy_groups(texts), copy_groups(texts[::-1])[::-1]
    assert 10 < groups.max() < 290
    assert np.array_equal(groups[:, None] == groups, backwards[:, None] == backwards)


def test_a_huge_family_takes_few_comparisons(monkeypatch):
    compared, links = [], likeness._links
    monkeypatch.setattr(likeness, "_links", lambda p, s: compared.append(p.shape[1]) or links(p, s))
    family = [FORM.format(name, "waiting") for name in sentences(3000, 2)]
    assert copy_groups(family + sentences(20)).tolist() == [0] * 3000 + [*range(1, 21)]
    assert sum(compared) < 2 * len(family)


@pytest.mark.parametrize("texts", [[], [""], ["?", "!"], ["a", "\ud800 b c d"]])
def test_texts_with_next_to_nothing_in_them(texts):
    assert copy_groups(texts).tolist() == [*range(len(texts))]


def test_every_kind_of_split_keeps_edited_copies_together_but_older_versions_do_not():
    texts = with_copies(sentences(40))
    origin = {text: row % 40 for row, text in enumerate(texts)}
    documents = [Document(text, "ab"[row % 2]) for row, text in enumerate(texts)]
    words = [["Oslo", *text.split()] for text in texts]
    tagged = [Tagged(one, ["B-X"] + ["O"] * (len(one) - 1), []) for one in words]

    def leaks(version):
        labelled = split_labelled(documents, 0.1, 0.2, 0, version=version)
        pairs = split_pairs([Pair(text, text[::-1]) for text in texts], 10, 0, version)
        corpus = split_corpus({"train": tagged}, 0.1, 0.2, 0, version)
        sides = [
            (labelled.train.texts, labelled.test.texts),
            [[pair.source for pair in part] for part in (pairs.train, pairs.test)],
            [[" ".join(one.words[1:]) for one in part] for part in (corpus.train, corpus.test)],
            (training_texts(documents, texts[:5], version), texts[:5]),
        ]
        return [bool({*map(origin.get, a)} & {*map(origin.get, b)}) for a, b in sides]

    assert leaks(3) == [False] * 4 and leaks(2) == [True] * 4


@pytest.mark.parametrize("seed", range(8))
def test_a_huge_family_does_not_swamp_a_held_out_split(seed):
    documents = [Document(text, "ab"[row % 2]) for row, text in enumerate(sentences(20))]
    documents += [Document(FORM.format(name, "waiting"), "a") for name in sentences(50, 1)]
    data = split_labelled(documents, 0.2, 0.3, seed)
    assert (len(data.validation.texts), len(data.test.texts)) == (4, 6)


def test_a_form_in_which_a_word_decides_the_label_can_be_split():
    states = ["waiting", "lost"] * 50
    forms = map(FORM.format, sentences(100, 2), states)
    data = split_labelled(map(Document, forms, states), 0.1, 0.2, 0)
    assert np.bincount(data.test.labels).tolist() == [10, 10]
