import numpy as np

from wordlab.research.data.text.short_copies import with_short_copies

SHORT = ["Define a parsec.", "defin a parsec", "Update: define a parsec", "Who wrote Emma?"]


def joined(texts, plain_copies):
    """Each text is a group of its own, beside one group of plain copies."""
    groups = np.r_[np.arange(len(texts)), np.full(plain_copies, 99)]
    found = with_short_copies(groups, [*texts, *["the parcel came late"] * plain_copies])
    return np.unique(found[: len(texts)], return_inverse=True)[1].tolist()


def test_texts_that_are_a_word_apart_are_copies_only_among_many_copies():
    assert joined(SHORT, 1) == [0, 1, 2, 3]
    assert joined(SHORT, 5) == [0, 0, 0, 1]


def test_a_common_phrase_joins_nothing():
    asked = [f"what is {word}" for word in "abcdefghijkl"]
    assert joined([*asked, "good", "bad", "very good", "very bad"], 20) == list(range(16))
