import json
from pathlib import Path

import numpy as np
import pytest

from wordlab.research.data.text.vocabulary import UNKNOWN
from wordlab.research.errors import InputError
from wordlab.research.tasks.tagging.corpus import TaggedSource, split_corpus
from wordlab.research.tasks.tagging.lexicon import CHARACTERS, WORD, TaggerLexicon
from wordlab.research.tasks.tagging.readers import read_tagged

TEXT = "😀 Ann  Lee's"
WORDS, TAGS = ["😀", "Ann", "Lee", "'s"], ["O", "B-PER", "I-PER", "O"]


def saved(name, content):
    (path := Path(name)).parent.mkdir(exist_ok=True)
    path.write_text(content, encoding="utf-8")
    return path


def records(*lines, **options):
    return read_tagged(saved("f.jsonl", "\n".join(map(json.dumps, lines))), **options)


@pytest.mark.parametrize(
    "record",
    [
        {"tokens": WORDS, "tags": TAGS},
        {"Words": WORDS, "labels": ["o", "b-PER", "I_PER", "O "]},
        {"tokens": WORDS, "pos_tags": [5, 5, 5, 5], "ner_tags": [0, 1, 2, 0]},
        {"text": TEXT, "label": [[2, 10, "PER"]]},
        [{"text": TEXT, "spans": [{"start": "2", "end": 10.0, "label": "PER"}]}],
        {"text": TEXT, "entities": [{"start_offset": 1, "end_offset": 10, "label": "PER"}]},
        {"text": TEXT, "tokens": [{}], "spans": [{"start": 2, "end": 10, "labels": ["PER"]}]},
    ],
)
def test_records_in_the_usual_forms(record):
    (found,) = records(record, names=["O", "B-PER", "I-PER"])
    assert (found.words, found.tags) == (WORDS, TAGS)


def test_a_span_inside_a_word_cuts_it(caplog):
    (found,) = records({"text": "in Romeville", "spans": [[3, 7, "LOC"]]})
    assert (found.words, found.tags) == (["in", "Rome", "ville"], ["O", "B-LOC", "O"])
    assert "inside a word" in caplog.text


@pytest.mark.parametrize(
    "record, cause",
    [
        ([1], "not a JSON object"),
        ({"tokens": WORDS}, "no tokens with tags"),
        ({"tokens": WORDS, "tags": TAGS[1:]}, "4 tokens and 3 tags"),
        ({"tokens": ["a"], "tags": ["B-"]}, "'B-' is not a tag"),
        ({"text": TEXT, "spans": [[2, 99, "X"]]}, "holds no word"),
        ({"text": TEXT, "spans": [[2, 10, "X"], [7, 12, "Y"]]}, "overlap"),
        ({"text": TEXT, "spans": [{"start": 2}]}, "is not a span"),
        ({"text": TEXT, "spans": [{"start": 3, "end": 6, "label": "X", "text": "Ann"}]}, "UTF-16"),
    ],
)
def test_a_malformed_record_is_named(record, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        records({"tokens": WORDS, "tags": TAGS}, record)


@pytest.mark.parametrize(
    "content, cause",
    [
        ("a B-X\nb I-X\n\nc X\n", "line 4: 'X' is not a tag"),
        ("a 0\nb 1\n", "line 1: .*--tag-names"),
        ("a\nb\n", "line 1: a word without a tag"),
        ("a\tO\nb\tB-X\n\ufeff\tO\nc\tO\n", "line 3: .*byte-order mark"),
        ("# nothing\n", "is empty"),
    ],
)
def test_bad_tags_in_conll_are_named(content, cause):
    with pytest.raises(InputError, match=cause):
        read_tagged(saved("f.conll", content))


def test_a_folders_files_are_split_by_name(caplog):
    for name in ("wnut17train.conll", "eng.testa", "eng.testb", "latest.conll", "README.md"):
        saved(f"data/{name}", f"{name} B-X")
    found = {split: part[0].words for split, part in TaggedSource("data").parts().items()}
    assert found == {
        "train": ["wnut17train.conll"],
        "validation": ["eng.testa"],
        "test": ["eng.testb"],
    }
    assert "latest.conll" in caplog.text and "README" not in caplog.text


@pytest.mark.parametrize("start", ["", "-DOCSTART- O\n\n"])
def test_one_file_is_split_with_copies_and_documents_on_one_side(start):
    second = "in O\n" if start else ""
    saved("f", "".join(f"{start}n{n} B-X\n\n{second}n{n} B-X\n\n" for n in range(40)))
    corpus = split_corpus(TaggedSource("f").parts(), 0.1, 0.2, 0)
    parts = corpus.train, corpus.validation, corpus.test
    assert list(map(len, parts)) == [56, 8, 16]
    assert sum(len({sentence.words[-1] for sentence in part}) for part in parts) == 40
    assert split_corpus(TaggedSource("f").parts(), 0.1, 0.2, 1).fingerprint != corpus.fingerprint


def test_splits_that_cannot_be_scored_are_refused():
    saved("entities", "a B-X\n\nb B-X\n"), saved("speech", "a NOUN\n")
    with pytest.raises(InputError, match="no entity for the validation"):
        split_corpus(TaggedSource("entities").parts(), 0.1, 0.1, 0)
    with pytest.raises(InputError, match="different kinds of tags"):
        split_corpus(TaggedSource("entities", test_file="speech").parts(), 0.1, 0.1, 0)


def test_rare_words_are_hidden_more_often_and_keep_their_characters():
    lexicon = TaggerLexicon({"rare": 1, "common": 9})
    ids = np.tile([lexicon.ids("Rare"), lexicon.ids("common")], (100, 1, 1))
    hidden = lexicon.hide(ids, np.tile(np.c_[0.005:1:0.01], 2), alpha=1)
    assert (hidden[..., WORD] == UNKNOWN).sum(axis=0).tolist() == [50, 10]
    assert (hidden[..., CHARACTERS] == ids[..., CHARACTERS]).all()
