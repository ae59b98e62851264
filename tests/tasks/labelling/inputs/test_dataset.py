from pathlib import Path

import numpy as np
import pytest

from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.inputs.dataset import read_dataset


def read(content, *reviewed, text=("text",), **options):
    Path("data.csv").write_text(content)
    paths = [Path(f"{number}.csv") for number in range(len(reviewed))]
    for path, table in zip(paths, reviewed, strict=True):
        path.write_text(table)
    return read_dataset(TextSource("data.csv", text[0]), text, reviewed=paths, **options)


def given(dataset):
    classes, _, targets, known, _ = dataset.labels
    names = np.array(classes, object)
    return {dataset.texts[t]: ";".join(names[targets[t]]) for t in np.flatnonzero(known)}


def test_spellings_blanks_copies_and_several_text_columns():
    rows = "a,b,Spam\nc,, spam \nd,e,\n,,ham\nf,,ham\nF,,Spam\nf ,,ham\ng,,Spam\n"
    dataset = read(f"subject,body,label\n{rows}", text=("subject", "body"))
    assert given(dataset) == {"a\nb": "Spam", "c": "Spam", "f": "ham", "g": "Spam"}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("text,label\nx,a; B\ny,b\nz,;\nw,\nv,b", {"multi_label": True}),
        ('text,label\nx,"[\'a\', \'b\']"\ny,"[""b""]"\nz,[]\nw,\nv,b', {"multi_label": True}),
        ('text,label\nx,"a, b"\ny,b\nz,;\nw,\nv,b\nx,"a, b"\n,a', {"multi_label": True}),
        ("text,a,b\nx,1,TRUE\ny,,1.0\nz,0,0\nw,,\nv,no,x", {"label_columns": ["A", "b"]}),
    ],
)
def test_each_way_to_write_several_labels(content, options):
    dataset = read(content, **options)
    assert dataset.labels.multi_label
    assert given(dataset) == {"x": "a;b", "y": "b", "z": "", "v": "b"}


def test_a_later_file_overrules_and_may_bring_its_own_texts():
    files = "text,label\nX,b\ny,b\nnew,c\n", "text,label\ny,a\nnew,\n"
    dataset = read("text,label\nx,a\ny,\nz,\n", *files)
    assert given(dataset) == {"x": "b", "y": "a", "new": "c"}
    assert dataset.copies.sum() == len(dataset.rows) == 3


def table(rows, labelled=lambda n: True, drawn=""):
    cells = (f"text {n},{'ab'[n % 2] * labelled(n)}{drawn and ','}{drawn}\n" for n in rows)
    return f"text,label{drawn and ',drawn'}\n{''.join(cells)}"


@pytest.mark.parametrize(
    ("labelled", "drawn", "random", "assumed_random"),
    [
        (40, None, 40, False),
        (15, None, 15, True),
        (0, "", 12, True),
        (0, "chosen", 0, False),
        (15, "chosen", 15, True),
        (15, "Random", 12, False),
    ],
)
def test_which_labels_count_as_random(labelled, drawn, random, assumed_random):
    reviewed = [] if drawn is None else [table(range(20, 32), drawn=drawn)]
    dataset = read(table(range(40), lambda n: n < labelled), *reviewed)
    assert (dataset.labels.random.sum(), dataset.assumed_random) == (random, assumed_random)


def test_true_labels_and_a_test_split_are_never_learnt_from():
    dataset = read(table(range(4)), truth_columns=["Label"])
    assert not dataset.labels.known.any() and dataset.truth[1] == ("b",)
    for name in ("train/a/1", "train/b/2", "test/a/3"):
        Path("set", name).parent.mkdir(parents=True)
        Path("set", f"{name}.txt").write_text(name)
    dataset = read_dataset(TextSource("set"), ["text"])
    assert given(dataset) == {"train/a/1": "a", "train/b/2": "b"} and dataset.fully_labelled
    assert [cell for cell in dataset.truth if cell] == [("a",)]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("text,label\nx,a\ny,A\n", {}, "at least two classes"),
        ("text,a,b\nx,1,2\n", {"label_columns": ["a", "b"]}, "must hold 0 or 1"),
        ("text,label\nx,a\n", {"label_columns": ["kind"]}, "no column 'kind'"),
        ("text,label\nx,a\n", {"truth_columns": ["text"]}, "both as a text and as a label"),
        ("text,label\n" + "".join(f"x{n},c{n}\n" for n in range(1001)), {}, "limit is 1,000"),
    ],
    ids=range(5),
)
def test_refusals_name_the_cause(content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_reviewed_texts_that_were_edited_are_counted_in_a_warning(caplog):
    read("text\nx\ny\nz\n", "row,text,label\n1,x (checked),a\n2,y (checked),b\n3,z,b\n")
    assert "2 reviewed text(s) are not in --data, such as 'x (checked)'" in caplog.text


def test_a_spelling_that_is_overruled_everywhere_does_not_name_the_class(caplog):
    data = "text,label\nx,World\nx,World\ny,b\ny,b\ny,World\n"
    assert read(data, "text,label\nx,WORLD\n").labels.classes == ["b", "WORLD"]
    assert "are one class" not in caplog.text
