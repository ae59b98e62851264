"""Corpora with keywords: the three benchmarks, and harder cases made from the data at hand."""

import random
import re
from collections.abc import Callable
from typing import NamedTuple

from wordlab.research.data.datasets.documents import Document
from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.data.io.downloads import data_folder
from wordlab.research.data.io.textfiles import read_lines
from wordlab.research.tasks.labelling.keyword_classifier.builtin import TASKS, five_newsgroups


class Case(NamedTuple):
    documents: list[Document]
    keywords: dict[str, list[str]]


def _read(name: str) -> list[Document]:
    return list(TextSource(name).documents())


def ag_news() -> Case:
    return Case(_read("ag_news"), TASKS["ag_news"])


def bbc() -> Case:
    return Case(_read("bbc"), TASKS["bbc"])


def newsgroups() -> Case:
    return Case(list(five_newsgroups(_read("20newsgroups"))), TASKS["20newsgroups"])


def titles() -> Case:
    """AG News's titles alone: seven words on average."""
    documents, keywords = ag_news()
    return Case([d._replace(text=d.text.partition("\n")[0]) for d in documents], keywords)


def unspaced() -> Case:
    """Those titles, with each word turned into one to three of 3,000 Han characters."""

    def rewritten(text: str) -> str:
        rngs = map(random.Random, re.findall(r"\w+", text.lower()))
        codes = (rng.randrange(3000) for rng in rngs for _ in range(rng.randint(1, 3)))
        return "".join(chr(0x4E00 + code) for code in codes)

    documents, keywords = titles()
    return Case(
        [d._replace(text=rewritten(d.text)) for d in documents],
        {name: list(map(rewritten, words)) for name, words in keywords.items()},
    )


def twenty() -> Case:
    """All 20 newsgroups, each with a word or two of its name."""
    words = {
        "alt.atheism": "atheism",
        "comp.graphics": "graphics",
        "comp.os.ms-windows.misc": "windows,microsoft",
        "comp.sys.ibm.pc.hardware": "ibm,pc",
        "comp.sys.mac.hardware": "mac,apple",
        "comp.windows.x": "x11,motif",
        "misc.forsale": "for sale",
        "rec.autos": "car,cars",
        "rec.motorcycles": "motorcycle,bike",
        "rec.sport.baseball": "baseball",
        "rec.sport.hockey": "hockey",
        "sci.crypt": "encryption",
        "sci.electronics": "electronics,circuit",
        "sci.med": "medicine,doctor",
        "sci.space": "space",
        "soc.religion.christian": "christian",
        "talk.politics.guns": "gun,guns",
        "talk.politics.mideast": "israel,turkey",
        "talk.politics.misc": "politics",
        "talk.religion.misc": "religion",
    }
    return Case(_read("20newsgroups"), {name: listed.split(",") for name, listed in words.items()})


def unequal() -> Case:
    """AG News, with classes of about 1,900, 630, 210 and 70 documents."""
    documents, keywords = ag_news()
    shares, rng = dict(zip(keywords, (1, 1 / 9, 1 / 3, 1 / 27), strict=True)), random.Random(0)
    return Case([d for d in documents if rng.random() < shares[d.label]], keywords)


def other() -> Case:
    """BBC, where sport and entertainment are the class without keywords."""
    documents, keywords = bbc()
    kept = {name: keywords[name] for name in ("business", "politics", "tech")}
    relabelled = [d if d.label in kept else d._replace(label="other") for d in documents]
    return Case(relabelled, {**kept, "other": []})


def german() -> Case:
    """Multi30k's German captions. The truth is a rule on their English originals."""
    topics = {
        "Hunde": ("dogs?|pupp(y|ies)", ["Hund"]),
        "Musik": ("guitars?|band|sing(s|ing|er)|drums?|violin|piano|music\\w*", ["Gitarre"]),
        "Radfahren": ("bikes?|bicycl\\w+|cyclists?|bikers?", ["Fahrrad"]),
        "Ballsport": ("soccer|football|baseball|basketball|tennis|volleyball", ["Fußball"]),
        "Kochen": ("cook\\w*|food|kitchen|grill\\w*|chefs?|meal", ["Küche", "Essen"]),
    }
    folder, documents = data_folder(None) / "multi30k", []
    sides = (read_lines(folder / f"train.{language}.gz") for language in ("en", "de"))
    for english, text in zip(*sides, strict=True):
        found = [n for n, (rule, _) in topics.items() if re.search(rf"(?i)\b({rule})\b", english)]
        if len(found) == 1:
            documents.append(Document(text, found[0]))
    return Case(documents, {name: words for name, (_, words) in topics.items()})


def questions() -> Case:
    """TREC, whose classes are kinds of answer and not topics."""
    words = {
        "ABBR": "stand for,abbreviation",
        "DESC": "why,how do,how does,mean",
        "ENTY": "animal,color,kind of",
        "HUM": "who",
        "LOC": "where,country,city",
        "NUM": "how many,how much,when",
    }
    return Case(_read("trec"), {name: listed.split(",") for name, listed in words.items()})


def sentiment() -> Case:
    """MR, whose classes are opinions and not topics."""
    keywords = {"positive": ["best", "great", "beautiful"], "negative": ["bad", "worst", "boring"]}
    return Case(_read("mr"), keywords)


CASES: dict[str, Callable[[], Case]] = {
    case.__name__: case
    for case in (
        *(ag_news, bbc, newsgroups),
        *(titles, unspaced, twenty, unequal, other, german, questions, sentiment),
    )
}
