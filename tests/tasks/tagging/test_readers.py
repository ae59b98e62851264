"""Other tools' files give the sentences of a plain one, or a refusal that names the cause."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from wordlab.research.errors import InputError
from wordlab.research.tasks.tagging.readers import read_tagged

CLEAN = [
    (["Ann", "Lee", "said", '"', "hi", ",", "#"], ["B-PER", "I-PER", *"OOOOO"]),
    (["to", "Rome", "'s", "gate"], ["O", "B-LOC", "O", "O"]),
    (["nothing", "here", "now"], [*"OOO"]),
]
TEXTS = {'Ann Lee said "hi, #': [[0, 7, "PER"]], "to Rome's gate": [[3, 7, "LOC"]]}
TEXTS["nothing here now"] = []
ROWS = [
    (number, place, word, tag)
    for number, sentence in enumerate(CLEAN, 1)
    for place, (word, tag) in enumerate(zip(*sentence, strict=True), 1)
]


def read(name, content=None, **options):
    if isinstance(content, list):
        content = (
            json.dumps(content) if name.endswith(".json") else "\n".join(map(json.dumps, content))
        )
    if content is not None:
        Path(name).write_text(content, encoding="utf-8")
    return [(found.words, found.tags) for found in read_tagged(Path(name), **options)]


def objects(spans, key="label"):
    return [{"start": a, "end": b, key: x if key == "label" else [x]} for a, b, x in spans]


def studio(text, spans):
    return {"text": text, "annotator": 1, "annotation_id": 4} | (
        {"label": objects(spans, "labels")} if spans else {}
    )


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize(
    "export",
    [
        lambda t, x: [[t, {"entities": x}]],
        lambda t, x: [{"text": t, "ents": objects(x), "tokens": [{"id": 0}], "spans": {}}],
        lambda t, x: [{"data": t, "label": x}],
        lambda t, x: [{"text": t, "entities": [], "label": x}],
        lambda t, x: [{"text": t, "entities": x, "label": ["a class"]}],
        lambda t, x: [studio(t, x), {"text": "not yet annotated"}],
        lambda t, x: [
            {"text": t, "answer": "accept", "tokens": [{}]} | ({"spans": objects(x)} if x else {}),
            {"text": t, "answer": "reject", "spans": [[0, 2, "BAD"]]},
            {"text": t, "answer": "ignore"},
        ],
        lambda t, x: [
            {"text": t, "spans": [*x, {"start": 0, "end": 2, "label": "BAD", "answer": "reject"}]}
        ],
    ],
)
def test_spans_as_tools_export_them(name, export):
    assert read(name, [x for pair in TEXTS.items() for x in export(*pair)]) == CLEAN


def test_an_empty_first_layer_stays_empty():
    records = [{"text": t, "spans": x, "entities": [[0, 2, "GUESS"]]} for t, x in TEXTS.items()]
    assert read("a.jsonl", records) == CLEAN


def test_version_one_reads_as_the_release_did():
    assert read("a.jsonl", [{"text": "a", "spans": [], "answer": "reject"}], version=1)
    assert read("a.txt", '""""\tO\n', version=1) == [(['""""'], ["O"])]


def shifted(prefix, count):
    texts = (f"{prefix} in {city} now" for city in ("Rome", "Bilbao", "Graz", "Cork"))
    start = count(f"{prefix} in ")
    return [{"text": t, "label": [[start, start + len(t.split()[-2]), "LOC"]]} for t in texts]


def utf16(text):
    return len(text.encode("utf-16-le")) // 2


@pytest.mark.parametrize(
    ("prefix", "count"),
    [
        ("😀", utf16),
        ("🚆😀🎉🎉🎉", utf16),
        ("é", lambda x: len(x.encode())),
        ("a\r\nb", lambda x: len(x) - 1),
    ],
)
def test_offsets_in_another_unit_are_converted(prefix, count, caplog):
    control = read("a.jsonl", shifted(prefix, len))
    assert not caplog.text and control[0][1][-2] == "B-LOC"
    assert read("a.jsonl", shifted(prefix, count)) == control and "converted" in caplog.text


def test_offsets_in_two_units_are_refused_and_a_doubt_is_voiced(caplog):
    with pytest.raises(InputError, match="line 5: .*UTF-16"):
        read("a.jsonl", shifted("😀", len) + shifted("😀", utf16))
    read("a.jsonl", [{"text": "😀我在北京工作", "label": [[3, 5, "LOC"]]}])
    assert "UTF-16" in caplog.text


@pytest.mark.parametrize(
    "row",
    [
        lambda n, p, w, t: [f"s{n}", w, t],
        lambda n, p, w, t: [f"S-{n}", w, "NN", t],
        lambda n, p, w, t: [n, w, t],
        lambda n, p, w, t: [p, w, t],
        lambda n, p, w, t: ["doc", n, p, w, t],
        lambda n, p, w, t: [f"Sentence: {n}" if p == 1 else "", w, "NN", t],
        lambda n, p, w, t: [n, w, t.replace("O", "0") if t == "O" else t],
    ],
)
@pytest.mark.parametrize("name", ["a.tsv", "a.csv", "a.xlsx"])
def test_a_word_a_row_with_ids_as_a_spreadsheet_saves_it(row, name):
    table = pd.DataFrame([row(*cells) for cells in ROWS])
    if name == "a.xlsx":
        table.to_excel(name, index=False, header=False)
    else:
        table.to_csv(name, sep="\t" if name == "a.tsv" else ",", index=False, header=False)
    assert read(name) == CLEAN


def test_a_header_names_the_columns():
    table = pd.DataFrame(ROWS, columns=["sentence_id", "pos", "Word", "Tag"])
    table[["pos", "Word", "Tag", "sentence_id"]].to_csv("a.csv")
    assert read("a.csv") == read("a.csv", column="tag") == CLEAN


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_a_record_a_row(name):
    separator = "\t" if name == "a.tsv" else ","
    lists = [{"tokens": np.array(words), "ner_tags": tags} for words, tags in CLEAN]
    for records in (lists, [studio(*pair) for pair in TEXTS.items()]):
        pd.DataFrame(records).to_csv(name, sep=separator, index=False)
        assert read(name) == CLEAN


def test_conll_2012():
    marks = iter(["(PER*", "*)", *"******", "(LOC)", *"*****"])
    lines = ["#begin document (nw/a/00/a_01); part 000"]
    for number, place, word, _ in ROWS:
        lines += [""] * (place == 1 < number)
        cells = ["nw/a/00/a_01", 0, place - 1, word, "NN", "(TOP*", *"----", next(marks)]
        lines.append("   ".join(map(str, [*cells, *["(ARG0*)"] * (number - 1), "-"])))
    assert read("a.gold_conll", "\n".join([*lines, "", "#end document"])) == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.conll", "a _\nb _\nc B-X\n", "'_' is not a tag.*write O"),
        (
            "a.csv",
            "text,tags\nAnn flew,B-PER O\nBob left early,B-PER O O\n",
            "a whole text in each",
        ),
        ("a.jsonl", [{"tokens": ["a", "b"], "ner_tags": [0, -100]}], "--tag-names"),
        ("a.jsonl", [{"text": "a", "ner": [[0, 1, "X"]]}], "'ner'.*--tag-column"),
        ("a.jsonl", [{"text": "a", "spans": []}, {"text": "a", "spnas": [[0, 1, "X"]]}], "line 2"),
        ("a.json", [{"data": {"text": "a"}, "annotations": []}], "JSON-MIN"),
        ("a.spacy", "x", "to_json"),
    ],
)
def test_refusals_name_the_cause(name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


@pytest.mark.parametrize(("name", "mark"), [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")])
@pytest.mark.parametrize("title", ["Tagged words", "Tagged words,,\n", "Made,in,May\nby Ann"])
def test_a_title_above_the_header_is_skipped(name, mark, title, caplog):
    content = f"{title}\nsentence,word,tag\n1,to,O\n1,Rome,B-LOC\n2,now,O\n".replace(",", mark)
    assert read(name, content) == [(["to", "Rome"], ["O", "B-LOC"]), (["now"], ["O"])]
    assert "taken for a title" in caplog.text
