"""Labelling tools' files give the classes of a plain one, or a refusal with the remedy."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

from wordlab.research.data.datasets.label_cells import parse_labels
from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.errors import InputError
from wordlab.research.tasks.embeddings.doc2vec import pipeline as doc2vec
from wordlab.research.tasks.embeddings.doc2vec.config import Doc2VecConfig
from wordlab.research.tasks.labelling.inputs.dataset import read_dataset
from wordlab.research.tasks.labelling.keyword_classifier.corpus import read_corpus
from wordlab.research.tasks.labelling.keywords.matching import Keywords

CLASSES = ["billing", "C#", "login"]
SEVERAL = {"one": ["billing"], "two": ["C#", "login"], "six": ["login"], "ten": ["C#", "billing"]}
SEVERAL |= {"all": ["C#"]}
SINGLE = {"one": ["billing"], "two": ["C#"], "six": ["login"]}
STUDIO = {"annotator": 1, "annotation_id": 7, "lead_time": 2.5}


def marks(names):
    return {name: float(name in names) for name in CLASSES}


def choices(names):
    return names[0] if len(names) == 1 else json.dumps({"choices": names})


EXPORTS = {
    "doccano.jsonl": lambda t, x: [{"id": 1, "text": t, "label": x, "Comments": []}],
    "doccano.csv": lambda t, x: [{"id": 1, "text": t, "label": "#".join(x)}],
    "studio.csv": lambda t, x: [{"text": t, "label": choices(x), **STUDIO}],
    "studio.json": lambda t, x: [{"text": t, "label": {"choices": x}, **STUDIO}],
    "choices.jsonl": lambda t, x: [
        {"text": t, "accept": x, "answer": "accept"},
        {"text": t, "accept": ["other"], "answer": "ignore"},
    ],
    "options.jsonl": lambda t, x: [
        {"text": t, "accept": list(map(CLASSES.index, x)), "answer": "accept"}
        | {"options": [{"id": n, "text": name} for n, name in enumerate(CLASSES)]}
    ],
    "binary.jsonl": lambda t, x: [
        {"text": t, "label": c, "answer": "accept" if c in x else "reject"} for c in CLASSES
    ],
    "cats.jsonl": lambda t, x: [{"text": t, "cats": marks(x)}],
    "cats.csv": lambda t, x: [{"text": t, "cats": marks(x)}],
    "cats.parquet": lambda t, x: [{"text": t, "cats": dict.fromkeys(x, True)}],
    "pairs.json": lambda t, x: [[t, {"cats": marks(x)}]],
    "pairs.jsonl": lambda t, x: [[t, {"cats": marks(x)}]],
    "numpy.csv": lambda t, x: [{"text": t, "label": np.array(x)}],
    "rows.csv": lambda t, x: [{"text": t, "label": name} for name in x],
}


def saved(name, records, version=2):
    if name.endswith(".jsonl"):
        Path(name).write_text("\n".join(map(json.dumps, records)))
    elif name.endswith(".json"):
        Path(name).write_text(json.dumps(records, indent=1))
    else:
        getattr(pd.DataFrame(records), f"to_{name.partition('.')[2]}")(name, index=False)
    return TextSource(name, version=version)


def exported(name, labels, version=2):
    return saved(name, [x for pair in labels.items() for x in EXPORTS[name](*pair)], version)


def given(source, **options):
    dataset = read_dataset(source, ["text"], **options)
    classes, known = np.array(dataset.labels.classes), np.flatnonzero(dataset.labels.known)
    return {dataset.texts[t]: sorted(classes[dataset.labels.targets[t]]) for t in known}


def documents(source):
    return {d.text: [d.label] for d in source.documents(labelled=True) if d.label}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_its_labels(name):
    assert given(exported(name, SEVERAL), multi_label=True) == SEVERAL
    assert given(source := exported(name, SINGLE)) == documents(source) == SINGLE


@pytest.mark.parametrize("name", ["doccano.jsonl", "doccano.csv", "studio.csv", "cats.jsonl"])
def test_several_labels_without_the_flag_are_warned_of(name, caplog):
    for read in (given, documents):
        caplog.clear()
        assert read(exported(name, SEVERAL))["one"] == ["billing"]
        assert "--multi-label" in caplog.text


@pytest.mark.parametrize("name", ["binary.jsonl", "choices.jsonl"])
def test_an_export_serves_as_a_reviewed_file(name):
    source = saved("pile.csv", [{"text": text} for text in SINGLE])
    assert given(source, reviewed=[Path(exported(name, SINGLE).name)]) == SINGLE
    assert given(source, reviewed=[Path(exported(name, SEVERAL).name)], multi_label=True) == SEVERAL


def test_version_one_reads_as_the_release_did():
    assert documents(exported("doccano.jsonl", SINGLE, 1))["one"] == ['["billing"]']
    assert given(exported("rows.csv", SEVERAL, 1), multi_label=True)["two"] == ["C#"]
    assert all(d.label for d in exported("binary.jsonl", SINGLE, 1).documents(labelled=True))


@pytest.mark.parametrize(
    ("cells", "multi_label", "expected"),
    [
        (["[0, 1, 1]", "[1. 0. 0.]", "[false, false, false]"], True, [("1", "2"), ("0",), ()]),
        (['["0", "1", "1"]', "1;0;0"], True, [("1", "2"), ("0",)]),
        (["[0, 1]", "[1, 0]", "[]"], False, [("1",), ("0",), None]),
        (["[0, 1]", "[1]", "[0]"], True, [("0", "1"), ("1",), ("0",)]),
        (["a#b", "b#c", "a#c"], True, [("a", "b"), ("b", "c"), ("a", "c")]),
        (["C#,F#", "C#", "F#"], True, [("C#", "F#"), ("C#",), ("F#",)]),
        (["bug#12", "#1"], True, [("bug#12",), ("#1",)]),
        (["[0, 10]", "[spam]", "{x}"], False, [("[0, 10]",), ("[spam]",), ("{x}",)]),
        (['["b", "a"]', "('a', 'b')", "[]"], False, [("a; b",), ("a; b",), None]),
    ],
)  # fmt: skip
def test_cells(cells, multi_label, expected):
    assert parse_labels(cells, multi_label) == expected


def test_rows_of_one_text_are_votes_where_a_row_can_hold_several():
    cells = zip("xxxyyz", ["a", "a", "a;b", "a", "b", "a;b"], strict=True)
    source = saved("a.csv", [{"text": text, "label": label} for text, label in cells])
    assert given(source, multi_label=True) == {"x": ["a"], "y": ["a", "b"], "z": ["a", "b"]}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ([{"label": [0, 1, 0]}, {"label": [1, 1]}], "of one length"),
        ([{"label": [0.2, 0.8]}, {"label": [0.9, 0.1]}], "not a list of classes"),
        ([{"cats": {"a": 0.7, "b": 0.3}}], "more than 0 and 1"),
        ([{"cats": {"a": 1, "b": 0}}, {"cats": {"a": 0}}], "whether 'b' applies"),
        ([{"label": [[0, 3, "PER"]]}], "--experiment tagger"),
        ([{"label": "a", "answer": x} for x in ("accept", "reject")], "--label-column answer"),
        ([{"topic": "a", **STUDIO}], "If 'topic' holds the labels, name it with --label-column"),
    ],
)
def test_refusals_give_the_remedy(fields, message):
    source = saved("a.jsonl", [{"text": f"t{n}", **x} for n, x in enumerate(fields)])
    with pytest.raises(InputError, match=message):
        given(source, multi_label=True)


def test_label_studios_full_json_is_refused():
    with pytest.raises(InputError, match="JSON-MIN"):
        given(saved("a.json", [{"data": {"text": "x"}, "annotations": [{"result": []}]}]))


def test_prodigys_answer_can_be_the_label_and_another_answer_is_no_filter():
    answers = {"x": "accept", "y": "reject", "z": "ignore"}
    rows = [{"text": t, "label": t, "answer": a, "_task_hash": 1} for t, a in answers.items()]
    assert given(saved("a.jsonl", rows), label_columns=["answer"]).keys() == {"x", "y"}
    rows[0]["answer"] = "Paris"
    assert given(saved("a.jsonl", rows)).keys() == {"x", "y", "z"}


def test_ids_as_labels_are_warned_of(caplog):
    given(saved("a.csv", [{"text": f"t{n}", "label": n} for n in range(30)]))
    assert "Every label differs" in caplog.text


def test_a_class_label_keeps_its_numbers_and_minus_one_is_unlabelled(caplog):
    features = {"label": {"_type": "ClassLabel", "names": ["neg", "pos"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.table({"text": [*"xyz"], "label": [0, 1, -1]})
    pyarrow.parquet.write_table(table.replace_schema_metadata(metadata), "a.parquet")
    pyarrow.parquet.write_table(table, "scale.parquet")
    source = TextSource("a.parquet")
    assert given(source) == documents(source) == {"x": ["0"], "y": ["1"]}
    assert "0 is 'neg', 1 is 'pos'" in caplog.text
    assert given(TextSource("scale.parquet"))["z"] == ["-1"]
    assert given(TextSource("a.parquet", version=1))["z"] == ["-1"]


def test_numbers_point_to_their_names_and_the_remedy_works(caplog):
    rows = [{"text": t, "label": n, "label_text": x} for n, (t, (x,)) in enumerate(SINGLE.items())]
    assert documents(saved("setfit.jsonl", rows))["one"] == ["0"]
    assert "choose 'label_text' with --label-column" in caplog.text
    source, reviewed = exported("rows.csv", SINGLE), [Path("setfit.jsonl")]
    given(source, reviewed=reviewed)
    assert "No class of setfit.jsonl" in caplog.text
    caplog.clear()
    assert given(source, reviewed=reviewed, label_columns=["label_text"]) == SINGLE
    assert not caplog.text


@pytest.mark.parametrize(
    ("fields", "column"),
    [
        (lambda x: {"topic": x, **STUDIO}, "topic"),
        (lambda x: {"label": "a", "answer": x}, "answer"),
    ],
)
def test_a_reviewed_files_column_can_be_named(fields, column):
    source = saved("pile.csv", [{"text": text} for text in "xyz"])
    saved("a.json", [{"text": "x", **fields("accept")}, {"text": "y", **fields("reject")}])
    reviewed = [Path("a.json")]
    with pytest.raises(InputError, match="--label-column"):
        given(source, reviewed=reviewed)
    with pytest.raises(InputError, match="pile.csv has no column 'tpoic'"):
        given(source, reviewed=reviewed, label_columns=["tpoic"])
    found = given(source, reviewed=reviewed, label_columns=[column])
    assert found == {"x": ["accept"], "y": ["reject"]}


@pytest.mark.parametrize("cells", [["a#u", "a", "b"], ["a;u", "b", "a"], ["a|b", "b|c", "a|c"]])
def test_a_class_that_never_stands_alone_points_to_the_flag(cells, caplog):
    parse_labels(["C#", "bug#1", "bug#2"], False)
    assert not caplog.text
    parse_labels(cells, False)
    assert "--multi-label" in caplog.text


def test_a_no_to_every_label_says_that_none_applies(caplog):
    source = exported("binary.jsonl", labels := SEVERAL | {"nil": []})
    assert given(source, multi_label=True) == labels
    assert source.label_lists(True)[-1] == ()
    assert not caplog.text
    wider = saved("a.csv", [{"text": "nil", "label": "never asked"}])
    found = given(wider, reviewed=[Path(source.name)], multi_label=True)
    assert found["nil"] == ["never asked"]
    assert "lack Prodigy's yes or no" in caplog.text


def test_labels_that_only_score_are_read_alike_and_never_stop_a_run(caplog):
    keywords = Keywords({"billing": ["one"], "C#": ["two"], "login": ["six"]})

    def read(source):
        probed = doc2vec._documents(Doc2VecConfig(data=source.name))
        return [d.label for d in probed], read_corpus(source, keywords, False).truth.tolist()

    for name in ("doccano.jsonl", "cats.jsonl"):
        assert read(exported(name, SINGLE)) == (CLASSES, [0, 1, 2])
    assert read(saved("a.jsonl", [{"text": "one", "label": [[0, 3, "PER"]]}])) == ([""], [-1])
    assert "No probe is scored" in caplog.text
