import numpy as np
import pandas as pd
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from wordlab.research.data.text.spans import entities, tag_sentences, word_offsets
from wordlab.research.data.text.windows import windows
from wordlab.research.errors import InputError

TAGS = ["O", *(f"{prefix}-{label}" for prefix in "BIES" for label in ("PER", "creative-work"))]


def words(text, known=()):
    return [text[start:end] for start, end in word_offsets(text, known)]


@given(st.lists(st.sampled_from(TAGS), max_size=12))
def test_any_tags_give_seqevals_entities(tags):
    get_entities = pytest.importorskip("seqeval.metrics.sequence_labeling").get_entities
    assert [(label, start, end - 1) for start, end, label in entities(tags)] == get_entities(tags)


def test_other_spellings_of_the_prefixes():
    tags = ["B-X", "L-X", "U-X", "B-X", "M-X", "E-X", "B", "I", "PER", "PER"]
    assert entities(tags) == [(0, 2, "X"), (2, 3, "X"), (3, 6, "X"), (6, 8, "_"), (8, 10, "PER")]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("O'Neil's dog isn’t (U.S.) 3.5kg.", "O'Neil 's dog is n’t ( U.S. ) 3.5 kg ."),
        ("see https://a.org/b?c=1, Jean-Luc", "see https://a.org/b?c=1 , Jean - Luc"),
        ("Zoe\u0308\u00a0去北京👩‍👩‍👧d'Italie\r\n", "Zoe\u0308 去 北 京 👩‍👩‍👧 d ' Italie"),
    ],
)
def test_words(text, expected):
    assert words(text) == expected.split(" ")


def test_touching_pieces_join_into_known_words():
    known = {"Jean-Luc", "北京", "a b"}
    assert words("Jean-Luc-x 去北京 a b", known) == ["Jean-Luc", "-", "x", "去", "北京", "a", "b"]


@given(st.text())
def test_words_cover_all_that_is_visible_once(text):
    def visible(text):
        return regex.sub(r"[\s\p{Cc}\p{Cf}]", "", text)

    assert visible("".join(words(text))) == visible(text)


def test_strings_get_spans_and_lists_get_tags():
    def capitals(sentences):
        return [["I-X" if word.istitle() else "O" for word in one] for one in sentences]

    text = "ﬁne 😀  New\n York!"
    tagged = tag_sentences(pd.Series([text, np.array(["a", "B"]), None, []]), capitals)
    span = {"start": 7, "end": 16, "label": "X", "text": "New\n York"}
    assert tagged == [[span], ["O", "I-X"], [], []]
    with pytest.raises(InputError, match="takes a list"):
        tag_sentences(text, capitals)


@given(st.lists(st.integers(1, 16), max_size=60), st.integers(16, 40))
def test_windows_fit_and_keep_each_word_once(sizes, limit):
    found, numbers = list(windows(sizes, limit)), range(len(sizes))
    assert [n for read, kept in found for n in numbers[read][kept]] == list(numbers)
    assert all(sum(sizes[read]) <= limit for read, _ in found)
    assert len(found) <= 1 or sum(sizes) > limit


def test_kept_words_have_context():
    _, (read, kept), *_ = windows([1] * 100, 16)
    assert (read, kept) == (slice(12, 28), slice(2, 14))
