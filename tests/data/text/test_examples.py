"""From documents to batches: tokens, vocabulary, splits and buckets."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wordlab.research.data.datasets.documents import Document
from wordlab.research.data.datasets.splits import split_labelled
from wordlab.research.data.text.batching import Buckets
from wordlab.research.data.text.tokens import tokenize
from wordlab.research.data.text.vocabulary import UNKNOWN, Vocabulary, most_common


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Don’t STOP, me_now!", "don't stop , me _ now !"),
        ("Cafe\u0301\u00a0ＡＢＣ Straße", "café abc strasse"),
        ("Привет, мир", "привет , мир"),
        ("हिन्दी भाषा", "हिन्दी भाषा"),
        ("مرحبا بالعالم", "مرحبا بالعالم"),
        ("東京でiPhoneを", "東 京 で iphone を"),
        ("น้ำดี", "น้ํ า ดี"),
        ("안녕 세상", "안녕 세상"),
        ("ok👩‍🔬👍🏽", "ok 👩‍🔬 👍🏽"),
    ],
)
def test_tokens_in_any_script(text, tokens):
    assert tokenize(text) == tokens.split()


@given(st.text(st.characters(max_codepoint=127)))
def test_the_ascii_shortcut_follows_the_general_rule(text):
    assert tokenize(text + " é") == [*tokenize(text), "é"]


@pytest.mark.slow
@given(st.text())
def test_no_token_is_empty_or_holds_a_space(text):
    assert all(token.split() == [token] for token in tokenize(text))


def test_the_vocabulary_keeps_the_commonest_words():
    words = most_common([["b", "a", "c", "c"], ["a", "b", "c", "d"]], min_count=2, most=2)
    assert words == ["c", "a"]
    assert list(Vocabulary.of_words(words).lookup(["a", "b", "c"])) == [3, UNKNOWN, 2]


def test_splits_are_stratified_and_copies_stay_together():
    sizes = {"big": 200, "small": 20}
    documents = [Document(f"{x} {i}", x) for x, size in sizes.items() for i in range(size)] * 2
    data = split_labelled(documents, 0.1, 0.2, seed=0)
    parts = (data.train, data.validation, data.test)
    assert [list(np.bincount(part.labels)) for part in parts] == [[280, 28], [40, 4], [80, 8]]
    assert sum(len(set(part.texts)) for part in parts) == 220
    assert split_labelled(documents, 0.1, 0.2, seed=0).test.texts == data.test.texts
    assert split_labelled(documents, 0.1, 0.2, seed=1).test.texts != data.test.texts


def test_a_given_test_split_is_kept(caplog):
    documents = [Document(f"{i}", "ab"[i % 2], "test" if i < 4 else "train") for i in range(24)]
    data = split_labelled([*documents, Document("0", "a")], 0.01, 0.2, seed=0)
    assert data.test.texts == ["0", "1", "2", "3"]
    assert "1 of 4 test texts are also training texts" in caplog.text


def test_blank_labels_and_other_spellings_make_no_classes(caplog):
    labels = ["Spam", "Spam", "spam", "1", "1", "1.0", "", " "]
    data = split_labelled([Document(f"t{i}", x) for i, x in enumerate(labels)], 0.1, 0.1, 0)
    assert data.classes == ["1", "Spam"]
    assert "'Spam', 'spam' are one class" in caplog.text
    assert "2 row(s) without a label" in caplog.text


@given(st.lists(st.integers(0, 70), min_size=1, max_size=40), st.integers(1, 8))
def test_an_epoch_holds_every_sequence_once_and_whole(lengths, batch_size):
    sequences = [np.full(length, row + 1, np.int32) for row, length in enumerate(lengths)]
    buckets = Buckets(sequences, batch_size)
    steps = range(len(buckets), 2 * len(buckets))
    for batches in (list(buckets.in_order()), [buckets.at(3, step) for step in steps]):
        seen = Counter(row for batch in batches for row in batch.rows if row >= 0)
        assert seen == Counter(range(len(lengths)))
        for batch in batches:
            for row, tokens in zip(*batch, strict=True):
                assert list(np.trim_zeros(tokens, "b")) == (
                    list(sequences[row]) if row >= 0 else []
                )


def test_a_batch_depends_on_seed_and_step_and_its_shape_on_the_step_alone():
    sequences = [np.ones(length, np.int32) for length in range(1, 200)]
    walked, sought = Buckets(sequences, 4), Buckets(sequences, 4)
    batches = [walked.at(0, step) for step in range(120)]
    for step in (119, 3, 60):
        assert list(sought.at(0, step).rows) == list(batches[step].rows)
        assert list(sought.at(1, step).rows) != list(batches[step].rows)
        assert sought.at(1, step).tokens.shape == batches[step].tokens.shape
    assert len({batch.tokens.shape for batch in batches}) == 5
