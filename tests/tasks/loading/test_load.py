import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from wordlab import InputError
from wordlab.data import load
from wordlab.harness import LabelledConfig
from wordlab.research.tasks.tagging.config import TaggerConfig

TEXTS = ["".join(letters) for letters in itertools.permutations("abcde")]
OTHERS = [text.translate(str.maketrans("abcde", "vwxyz")) for text in TEXTS]
CONLL = "Ann B-PER\nLee I-PER\nsings O\n\nIn O\nRome B-LOC\n"


def table(name="data.csv", **columns):
    pd.DataFrame(columns).to_csv(name, index=False)
    return name


def test_a_table_gives_its_rows_and_sets_the_unlabelled_ones_apart(caplog):
    name = table(Body=["a", "b", "c", " ", "e"], team=["Spam", "ham", "", "ham", "spam"])
    data = load(Path(name), text_column="body", label_column="team")
    assert data.classes == ["Spam", "ham"] and data.unlabelled.texts == ["c"]
    assert (data.train.texts, data.train.labels.tolist()) == (["a", "b", "e"], [0, 1, 0])
    assert data.validation is data.test is data.train.pairs is data.train.scores is None
    assert "1 row(s) without a text" in caplog.text


def test_a_warning_comes_once_and_names_the_keyword(caplog):
    Path("old.csv").write_bytes("text,label\ncafé très bon été,a\nnaïve élève,b\n".encode("cp1252"))
    assert load("old.csv").train.texts[1] == "naïve élève"
    assert [message.endswith("pass encoding=.") for message in caplog.messages] == [True]


def test_folders_keep_their_splits():
    for name in ("train/x/1", "train/y/2", "test/y/3"):
        Path("set", name).parent.mkdir(parents=True)
        Path("set", name).write_text(name)
    data = load("set")
    assert (data.test.texts, data.test.labels.tolist()) == (["test/y/3"], [1])
    assert load("set", kind="texts").train.labels is None


def test_held_out_rows_are_those_of_an_experiment():
    name, options = table(text=TEXTS, label=[*"xyz"] * 40), {"data_seed": 3, "test_share": 0.3}
    data, wanted = load(name, hold_out=True, **options), LabelledConfig(data=name, **options).read()
    for split in ("train", "validation", "test"):
        assert getattr(data, split).texts == getattr(wanted, split).texts
        np.testing.assert_array_equal(getattr(data, split).labels, getattr(wanted, split).labels)
    tagged, corpus = load("bookings", hold_out=True), TaggerConfig().corpus()
    assert tagged.test.words == [sentence.words for sentence in corpus.test]
    assert [*map(len, tagged.test.tags)] == [*map(len, tagged.test.words)]


def test_pairs_come_with_scores_or_alone():
    name = table(text=TEXTS[:40] * 3, other=OTHERS, label=np.arange(120) / 8)
    data = load(name, pair_column="other").train
    assert data.pairs == OTHERS and data.labels is None
    np.testing.assert_array_equal(data.scores, np.arange(120) / 8)
    alone = load(name, pair_column="other", kind="texts", hold_out=True)
    parts = alone.train, alone.validation, alone.test
    assert [len(set(part.texts)) for part in parts] == [30, 4, 6] and alone.test.scores is None
    assert sum(map(len, parts)) == 120


def test_a_pair_and_its_reverse_stay_on_one_side():
    name = table(text=TEXTS + OTHERS, other=OTHERS + TEXTS)
    test = load(name, pair_column="other", hold_out=True).test
    assert len(test) == 36 and set(test.texts) == set(test.pairs)


def test_several_labels_are_columns():
    data = load(table(text=[*"abcda"], label=["x", "y", "", ";", "y"]), multi_label=True)
    assert data.classes == ["x", "y"] and data.unlabelled.texts == ["c"]
    assert data.train.labels.tolist() == [[True, True], [False, True], [False, False]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", CONLL),
        ("eng.train", CONLL),
        ("folder/train.txt", CONLL),
        ("a.tsv", CONLL.replace(" ", "\t")),
        (
            "a.jsonl",
            json.dumps({"tokens": ["Ann", "Lee", "sings"], "tags": ["B-PER", "I-PER", "O"]}),
        ),
        ("a.jsonl", json.dumps({"text": "Ann Lee sings", "label": [[0, 7, "PER"]]})),
    ],
)
def test_tagged_sentences_are_recognised(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(content)
    data = load(Path(name).parts[0])
    assert data.train.texts[0] == "Ann Lee sings" and data.classes[0] == "O"
    assert data.train.tags[0] == ["B-PER", "I-PER", "O"]


def test_parallel_text_gives_pairs():
    Path("set").mkdir()
    Path("set/train.de").write_text("rot\nblau\n")
    Path("set/train.en").write_text("red\nblue\n")
    for data in (
        load("set/train.de", target_data=Path("set/train.en")),
        load("set", source_lang="de", target_lang="en"),
        load(table(source=["rot", "blau"], target=["red", "blue"])),
    ):
        assert (data.train.texts, data.train.pairs) == (["rot", "blau"], ["red", "blue"])
    with pytest.raises(InputError, match="with source_lang= and target_lang="):
        load("set")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text_column": "body"}, "Name one with text_column="),
        ({"label_column": "team"}, "Name one with label_column="),
        ({"text_colum": "body"}, "It has text_column"),
        ({"test_share": 0.2}, "Add hold_out=True"),
        ({"test_share": 2, "hold_out": True}, "test_share= cannot be 2"),
        ({"kind": "tags", "pair_column": "x"}, "pair_column= does not apply"),
        ({"kind": "words"}, "kind cannot be"),
    ],
)
def test_mistakes_name_the_keyword(options, message):
    with pytest.raises(InputError, match=message):
        load(table(text=["a", "b"], label=["x", "y"]), **options)


def test_importing_it_starts_no_large_library():
    code = "import sys, wordlab.data; assert not {'jax', 'pandas', 'scipy'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("options", [{}, {"kind": "labels"}, {"multi_label": True}])
def test_splits_come_from_files_a_folder_or_a_column(options):
    Path("set").mkdir()
    rows = {"text": TEXTS[:6], "label": [*"xyxyyx"]}
    train = table("set/train.csv", **{name: x[:4] for name, x in rows.items()})
    test = table("set/test.csv", **{name: x[4:] for name, x in rows.items()})
    for data in (
        load(train, test_data=test, **options),
        load("set", **options),
        load(table(**rows, Split=["train"] * 4 + ["Test"] * 2), **options),
    ):
        assert (data.train.texts, data.test.texts) == (TEXTS[:4], TEXTS[4:6])
        assert data.classes == ["x", "y"] and data.validation is None
        assert data.test.labels.tolist() in ([1, 0], [[False, True], [True, False]])
    table(test, text=["a"])
    assert load("set", **options).test.labels is None


def test_parallel_tables_have_splits_too_and_a_strange_split_column_is_named(caplog):
    Path("set").mkdir()
    table("set/train.csv", source=["rot", "blau"], target=["red", "blue"], split=["train", "dev"])
    table("set/test.csv", source=["alt"], target=["old"])
    data = load("set")
    assert [x.pairs for x in (data.train, data.validation, data.test)] == [
        ["red"],
        ["blue"],
        ["old"],
    ]
    assert load(table(text=["a", "b"], split=["train", "extra"])).train.texts == ["a", "b"]
    assert "split is ignored, since it holds 'extra'" in caplog.text


@pytest.mark.parametrize("hold_out", [False, True])
def test_numbered_classes_keep_their_numbers_and_half_points_are_scores(hold_out):
    numbers = np.arange(120) % 12
    for name, values in ("labels", numbers), ("scores", numbers / 2):
        train = load(table(text=TEXTS, label=values), hold_out=hold_out).train
        assert getattr(train, name).tolist() == [values[TEXTS.index(x)] for x in train.texts]
    assert train.texts == (
        LabelledConfig(data="data.csv").read().train.texts if hold_out else TEXTS
    )
    assert load("data.csv", label_column="").train.scores is None


def test_numbered_tags_are_named_by_a_list_or_a_string():
    Path("a.jsonl").write_text(json.dumps({"tokens": ["Hi", "Ann"], "ner_tags": [0, 1]}))
    with pytest.raises(InputError, match=r'tag_names=\["O", "B-PER"'):
        load("a.jsonl")
    for names in ["O", "B-PER"], "O B-PER":
        assert load("a.jsonl", tag_names=names).train.tags == [["O", "B-PER"]]


def test_a_text_may_begin_with_a_line_break(caplog):
    assert load(table(text=["a", "\nb", "c"])).train.texts == ["a", "\nb", "c"]
    assert not caplog.messages
