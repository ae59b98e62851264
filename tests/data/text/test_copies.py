"""Near copies, and the splits that keep them together."""

import random

import numpy as np
import pytest

from wordlab.research.data.datasets.documents import Document
from wordlab.research.data.datasets.splits import split_labelled, training_texts, with_few_labels
from wordlab.research.data.text.copies import copy_groups
from wordlab.research.tasks.language.streams import END, read_streams
from wordlab.research.tasks.translation.corpus import Pair, split_pairs
from wordlab.research.tasks.translation.dates import dates

VARIANTS = ("{}", "{}!", "[TKT-{n}] {}", "Ticket #{n}: {}.", "RE:  {} (ref A{n}B)", "{} {n}")


def sentences(count, seed=0):
    rng = random.Random(seed)
    return [" ".join("".join(rng.choices("abcdefgh", k=5)) for _ in range(7)) for _ in range(count)]


def varied(text):
    return [form.format(text, n=1000 + 7 * n) for n, form in enumerate(VARIANTS)] + [text.upper()]


def origins(texts, originals):
    return {text for text in originals if any(text in other.lower() for other in texts)}


def test_only_near_copies_share_a_group():
    assert not copy_groups([*varied("el envío no llega"), "El envio, no llega"]).any()
    assert not copy_groups(["订单12345还没有到", "订单 678 还没有到。"]).any()
    different = ["not good", "good", "3 May 2001", "4 May 2001", "👍", "👎", "?", "!", "कम", "काम"]
    assert copy_groups(different).tolist() == list(range(len(different)))


@pytest.mark.parametrize("labels_agree", [True, False])
def test_near_copies_stay_on_one_side_and_are_counted(labels_agree):
    originals = sentences(40)
    documents = [
        Document(copy, "ab"[(row + (number == 3 and not labels_agree)) % 2])
        for row, text in enumerate(originals)
        for number, copy in enumerate(varied(text))
    ]
    data = split_labelled(documents, 0.1, 0.2, seed=0)
    parts = [origins(part.texts, originals) for part in (data.train, data.validation, data.test)]
    assert list(map(len, parts)) == [28, 4, 8] and data.near_copies == 240

    few = with_few_labels(data, 40, 0.5, np.random.default_rng(0))
    assert not origins(few.train.texts, originals) & origins(few.validation.texts, originals)
    assert len(few.train.texts) + len(few.validation.texts) == 40

    old = split_labelled(documents, 0.1, 0.2, seed=0, version=1)
    assert origins(old.test.texts, originals) & origins(old.train.texts, originals)


def test_without_copies_both_versions_draw_the_same_rows():
    documents = [Document(text, "aaaaaab"[row % 7]) for row, text in enumerate(sentences(42))]
    old, new = (split_labelled(documents, 0.1, 0.2, 3, version=version) for version in (1, 2))
    assert (old.test.texts, old.validation.texts) == (new.test.texts, new.validation.texts)


def test_stock_phrases_are_split_by_row_with_a_warning(caplog):
    phrases = zip(sentences(4), "aabb", strict=True)
    documents = [Document(copy, label) for text, label in phrases for copy in varied(text)]
    assert len(split_labelled(documents, 0.1, 0.2, seed=0).test.texts) == 6
    assert "6 of 6 test texts are also training texts, or nearly so" in caplog.text


def test_no_near_copy_of_a_held_out_text_is_learnt_from():
    kept, held, tested = sentences(3)
    documents = [*map(Document, [kept, *varied(held), tested + "!"]), Document(tested, "", "test")]
    assert training_texts(documents, [held]) == [kept]


def test_a_translation_keeps_near_copies_together_but_not_dates():
    originals = sentences(30)
    pairs = [Pair(copy, text[::-1]) for text in originals for copy in varied(text)]
    data = split_pairs(pairs, 10, 0)
    parts = data.train, data.validation, data.test
    assert [len(origins([p.source for p in part], originals)) for part in parts] == [24, 3, 3]
    pairs = [Pair(*pair) for pair in dates(2000)]
    assert split_pairs(pairs, 100, 0) == split_pairs(pairs, 100, 0, version=1)


def test_a_language_model_is_not_tested_on_copies_of_its_training_texts():
    texts = sentences(300)
    documents = list(map(Document, [*texts, *(text.upper() for text in texts)]))

    def shared(version):
        streams = read_streams(documents, "words", True, 1, 9999, ("test",), 0, version).splits
        train, test = (
            {tuple(ids) for ids in np.split(stream, np.flatnonzero(stream == END) + 1)} - {()}
            for stream in (streams["train"], streams["test"])
        )
        assert len(streams["test"]) > 100
        return len(train & test)

    assert shared(2) == 0 and shared(1) > 15


def test_a_language_model_learns_and_is_tested_on_a_stock_text(caplog):
    documents = list(map(Document, sentences(2) * 150))
    streams = read_streams(documents, "words", True, 1, 9999, ("test",), 0).splits
    assert set(streams["test"]) == set(streams["train"]) and "2 stock text(s)" in caplog.text
