"""Replies, form letters and reposts are held out together, and a header joins nothing."""

import random

import numpy as np
import pandas as pd
import pytest

from wordlab.research.data.datasets.documents import Document
from wordlab.research.data.datasets.splits import split_labelled
from wordlab.research.data.text.copies import copy_groups
from wordlab.research.data.text.passages import with_shared_passages
from wordlab.research.tasks.tagging.corpus import split_corpus
from wordlab.research.tasks.tagging.readers import Tagged

SHORT = ["Define a parsec.", "defin a parsec", "Who wrote Emma?"]
NAMES = ["Anna Berg", "Tom Fox", "Priya Nair", "Jose Ruiz", "Kevin Lee"]


@pytest.fixture
def rng():
    return random.Random(0)


def sentence(rng, length=8):
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=5)) for _ in range(length))


def with_typos(text, rng):
    wrong = rng.sample(range(8), 3)
    return " ".join(word + "q" * (at in wrong) for at, word in enumerate(text.split()))


def groups(texts):
    return pd.factorize(with_shared_passages(copy_groups(texts), texts))[0].tolist()


KINDS = {
    "form": lambda text, rng: f"{rng.choice(NAMES)} wrote: {text}. Yours, {rng.choice(NAMES)}",
    "reply": lambda text, rng: f"{sentence(rng, 30)}\nOn Monday, Support wrote:\n> {text}",
    "typos": with_typos,
}


@pytest.mark.parametrize(("originals", "uses"), [(40, 3), (15, 20)])
@pytest.mark.parametrize("kind", KINDS)
def test_what_repeats_a_text_stays_with_it(kind, originals, uses, rng):
    texts = [sentence(rng) for _ in range(originals)]
    texts += [KINDS[kind](text, rng) for text in texts * uses]
    found = np.reshape(groups(texts), (uses + 1, originals))
    assert found[0].tolist() == [*range(originals)]
    assert np.mean(found == found[0]) >= (0.95 if kind == "typos" else 1)  # in 3 words of 8


def test_reposts_in_han_characters(rng):
    texts = ["".join(chr(0x4E00 + rng.randrange(3000)) for _ in range(12)) for _ in range(40)]
    texts += [f"回复：{t}，谢谢" for t in texts] + [f"转发：{t[:5]}的{t[6:]}" for t in texts]
    assert groups(texts) == [*range(40)] * 3


def test_a_subject_joins_only_a_thread(rng):
    subjects = ["Moon", "Re: moon", "RE: Re: Moon", "Refund", "Refund", *["Re: Your order"] * 20]
    texts = [f"{subject}\n{sentence(rng, 30)}" for subject in subjects]
    assert groups(texts) == [0, 0, *range(23)]


def test_signatures_that_many_texts_share_join_nothing(rng):
    signatures = [sentence(rng, 25) for _ in range(12)]
    assert groups([f"{sentence(rng)} {end}" for end in signatures * 25]) == [*range(300)]


def test_a_chain_of_quotations_is_cut_whatever_the_order(rng):
    parts = [sentence(rng) for _ in range(201)]
    texts = list(map("{} > {}".format, parts[1:], parts))
    found, backwards = np.array(groups(texts)), np.array(groups(texts[::-1])[::-1])
    assert 10 < np.bincount(found).max() <= 20
    assert np.array_equal(found[:, None] == found, backwards[:, None] == backwards)


def test_texts_that_are_a_word_apart_are_joined_only_among_many_copies(rng):
    others = [sentence(rng) for _ in range(20)]
    assert groups(SHORT + others)[:3] == [0, 1, 2]
    assert groups(SHORT + others + [f"{text} please" for text in others])[:3] == [0, 0, 1]


def test_a_common_phrase_joins_nothing(rng):
    asked = [*(f"what is {word}" for word in "abcdefghijkl"), "good", "bad", "very good"]
    others = [sentence(rng) for _ in range(20)]
    assert groups(asked + others + [f"{text} please" for text in others])[:15] == [*range(15)]


@pytest.mark.parametrize("texts", [[], [""], ["?", "!"], ["a", "\ud800 b c d"]])
def test_texts_with_next_to_nothing_in_them(texts):
    assert groups(texts) == [*range(len(texts))]


def test_no_quotation_crosses_a_drawn_split_though_the_reply_has_names_of_its_own(rng):
    quoted = [sentence(rng) for _ in range(40)]
    texts = quoted + [f"{sentence(rng, 20)} > {text}" for text in quoted * 2]
    documents = [Document(text, "ab"[row % 2]) for row, text in enumerate(texts)]
    tagged = [
        Tagged(words, ["B-X" if at in (0, len(words) - 8) else "O" for at in range(len(words))], [])
        for words in map(str.split, texts)
    ]

    def leaks(version):
        data = split_labelled(documents, 0.1, 0.2, 0, version=version)
        corpus = split_corpus({"train": tagged}, 0.1, 0.2, 0, version)
        ends = [{text.split()[-1] for text in part.texts} for part in (data.train, data.test)]
        ends += [{one.words[-1] for one in part} for part in (corpus.train, corpus.test)]
        return [bool(ends[0] & ends[1]), bool(ends[2] & ends[3])]

    assert leaks(3) == [False, False] and leaks(2) == [True, True]
