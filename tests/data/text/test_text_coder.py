import numpy as np
import pandas as pd
import pytest

from wordlab import InputError
from wordlab.data import Subwords, Vocabulary
from wordlab.research.data.datasets.documents import Document
from wordlab.research.tasks.language.streams import read_streams

TEXTS = ["the cat sat, and slept.", "the dog sat.", "a cat!"]


def test_tokenised_text_is_numbered_as_in_the_language_model():
    texts = ["the <unk> rose N u.s. cents", "mr. <unk> 's firm rose"] * 20
    wanted = read_streams(map(Document, texts), "whitespace", False, 1, 100, (), 0)
    vocabulary = Vocabulary(texts)
    assert vocabulary.stored() == wanted.words.stored()
    assert len(vocabulary) == len(set(" ".join(texts).split())) + 2
    assert vocabulary.encode(["<unk>"])[0].tolist() == [vocabulary.unk_id, vocabulary.eos_id]
    assert sorted(np.concatenate(vocabulary.encode(texts))) == sorted(wanted.splits["train"])


def test_rare_words_are_unknown_and_lists_of_words_are_not_cut():
    vocabulary = Vocabulary(TEXTS, min_count=2, max_size=6)
    assert len(vocabulary) == 6
    assert vocabulary.decode(vocabulary.encode(["The cat sat."])[0]) == "<unk> cat sat."
    assert len(vocabulary.encode([["New York", "cat"]], eos=False)[0]) == 2


@pytest.mark.parametrize("kind", [Vocabulary, Subwords])
def test_texts_come_back_after_saving_and_padding(kind):
    kind(iter(TEXTS), max_size=30).save("tokens.json")
    coder = kind.load("tokens.json")
    rows = coder.encode(pd.Series(TEXTS))
    assert coder.decode(rows) == TEXTS and len(coder) <= 30
    assert coder.decode(np.array([np.pad(x, (0, 30 - len(x))) for x in rows])) == TEXTS
    assert rows[0].tolist() == [*coder.encode(TEXTS, eos=False)[0], coder.eos_id]
    assert coder.unk_id in coder.encode(["ж"])[0]
    other = Subwords if kind is Vocabulary else Vocabulary
    for mistake, message in [
        (lambda: kind("one text"), "list of texts"),
        (lambda: kind([]), "Give"),
        (lambda: coder.encode("one text"), "list of texts"),
        (lambda: coder.encode(["a", float("nan")]), "Text 1 is nan"),
        (lambda: coder.decode([-1]), "whole numbers from 0"),
        (lambda: coder.decode("cat"), "whole numbers from 0"),
        (lambda: other.load("tokens.json"), "not a whole file"),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()


@pytest.mark.parametrize("kind", [Vocabulary, Subwords])
def test_pad_gives_one_array(kind):
    coder, texts = kind(TEXTS), ["", *TEXTS]
    rows, padded = coder.encode(texts), coder.encode(texts, pad=True)
    assert padded.shape == (len(texts), max(map(len, rows))) and padded.dtype == np.int32
    assert [np.trim_zeros(x, "b").tolist() for x in padded] == [x.tolist() for x in rows]


def test_unk_stays_whole_and_changes_the_tokeniser_only_with_a_warning(caplog):
    few = Vocabulary(["My card, please."] * 200 + ["a <unk> b"])
    assert few.decode(few.encode(["My <unk>, card"])) == ["my <unk>, card"]
    assert "unk" not in few.words and not caplog.messages
    assert Vocabulary(["My card, please.", "a <unk> b"]).tokenizer == "whitespace"
    assert "1 of 2 texts have <unk>" in caplog.text
