"""Labelled texts for `benchmarks.classifier`. All but TREC, SST-2 and AG News must be in
$WORDLAB_DATA, as docs/results.md describes."""

import csv
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.preprocessing import MultiLabelBinarizer

from benchmarks import keyword_cases
from wordlab.research.data.datasets.documents import Document
from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.data.io.downloads import data_folder


class Split(NamedTuple):
    texts: list[str]
    labels: np.ndarray
    """A name for each text, blank where it is hidden; or a row of 0 and 1."""


Case = tuple[Split, Split]
"""For training, and for the test."""


def _path(name: str) -> Path:
    return data_folder(None) / name


def _split(pairs: Iterable[Any]) -> Split:
    texts, labels, *_ = zip(*pairs, strict=True)
    return Split(list(texts), np.array(labels, object))


def _rows(name: str, delimiter: str = ",") -> list[list[str]]:
    with _path(name).open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


def _several(*parts: list[tuple[str, list[str]]]) -> Case:
    binarizer = MultiLabelBinarizer().fit(labels for part in parts for _, labels in part)
    train, test = (
        Split([text for text, _ in part], binarizer.transform([labels for _, labels in part]))
        for part in parts
    )
    return train, test


def _own_splits(name: str) -> Case:
    documents = list(TextSource(name).documents())
    train, test = (_split(d for d in documents if d.split == part) for part in ("train", "test"))
    return train, test


def _cut(documents: Iterable[Document]) -> Case:
    """Every fourth document is for the test."""
    numbered = list(enumerate(documents))
    return _split(d for n, d in numbered if n % 4), _split(d for n, d in numbered if not n % 4)


def banking77() -> Case:
    return _split(_rows("banking77/train.csv")[1:]), _split(_rows("banking77/test.csv")[1:])


def banking77_five() -> Case:
    """The published five labels a class, which are lower-cased, beside the unlabelled others."""
    (train, test), folder = banking77(), _path("banking77/fewshot/train_5")
    texts, labels = ((folder / n).read_text("utf-8").splitlines() for n in ("seq.in", "label"))
    given = {" ".join(text.split()): label for text, label in zip(texts, labels, strict=True)}
    hidden = [given.pop(" ".join(text.lower().split()), "") for text in train.texts]
    return _split([*zip(train.texts, hidden, strict=True), *given.items()]), test


def clinc150(part: str = "test") -> Case:
    splits = json.loads(_path("clinc150/data_full.json").read_bytes())
    return _split(splits["train"]), _split(splits[part])


def nlupp() -> Case:
    """The banking domain, with folds 16 to 19 as the test."""
    folds = [json.loads(_path(f"nlupp/banking/fold{n}.json").read_bytes()) for n in range(20)]
    parts = folds[:16], folds[16:]
    return _several(*([(r["text"], r.get("intents", [])) for f in p for r in f] for p in parts))


def goemotions() -> Case:
    parts = (_rows(f"goemotions/{name}.tsv", "\t") for name in ("train", "test"))
    return _several(*([(row[0], row[1].split(",")) for row in part] for part in parts))


CASES: dict[str, Callable[[], Case]] = {
    "banking77": banking77,
    "banking77_five": banking77_five,
    "trec": lambda: _own_splits("trec"),
    "sst2": lambda: _own_splits("sst2"),
    "clinc150": clinc150,
    "ag_news": lambda: _cut(keyword_cases.ag_news()[0]),
    "unspaced": lambda: _cut(keyword_cases.unspaced()[0]),
    "unequal": lambda: _cut(keyword_cases.unequal()[0]),
    "nlupp": nlupp,
    "goemotions": goemotions,
}
BY_MACRO_F1 = {"unequal", "goemotions"}
"""The others are scored by micro-F1, which with one label a row is the accuracy."""
