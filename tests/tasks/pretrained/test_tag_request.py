import json
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from wordlab.research.data.text.spans import tag_sentences
from wordlab.research.errors import InputError
from wordlab.research.tasks.pretrained.tag_request import TagRequest

ROME = {"start": 4, "end": 8, "label": "X", "text": "Rome"}


def capitals(sentences):
    return [["B-X" if word.istitle() else "O" for word in one] for one in sentences]


def predicted(name, content, output, **flags):
    Path(name).write_text(content)
    TagRequest(input=name, output=output, **flags).write(partial(tag_sentences, tag_words=capitals))
    return Path(output).read_text()


@pytest.mark.parametrize("name", ["in.conll", "in.txt"])
def test_conll_keeps_its_lines_and_gains_a_column(name):
    content = "-DOCSTART- O\n\n# a note\nto O\nRome B-LOC\n"
    assert predicted(name, content, "o.txt") == "-DOCSTART- O\n\n# a note\nto O O\nRome B-LOC B-X\n"
    record = {"tokens": ["to", "Rome"], "predicted_tags": ["O", "B-X"]}
    assert json.loads(predicted(name, content, "o.jsonl")) == record


def test_texts_gain_spans():
    rows = map(json.loads, predicted("in.txt", "to  Rome\n\nno\n", "o.jsonl").splitlines())
    assert [row["predicted_spans"] for row in rows] == [[ROME], [], []]
    predicted("in.csv", "id,Body\n7,to  Rome\n", "o.csv", text_column="body")
    assert pd.read_csv("o.csv").values.tolist() == [[7, "to  Rome", json.dumps([ROME])]]
    assert predicted("in.txt", "to Rome!", "o.conll") == "to\tO\nRome\tB-X\n!\tO\n\n"


def test_tokens_gain_tags():
    record = json.loads(predicted("in.jsonl", '{"id": 1, "tokens": ["Rome"]}', "o.jsonl"))
    assert record == {"id": 1, "tokens": ["Rome"], "predicted_tags": ["B-X"]}
    assert predicted("in.txt", "to\nRome", "o.txt", input_format="conll") == "to\tO\nRome\tB-X\n"
    with pytest.raises(InputError, match="is empty"):
        predicted("in.conll", "\n", "o.txt")
