"""Real text that needs no download: the sample of English Wikipedia that ships with gensim."""

import bz2
from collections.abc import Callable, Iterator
from functools import cache

from wordlab.research.data.datasets.documents import Document

_SAMPLE = "enwiki-latest-pages-articles1.xml-p000000010p000030302-shortened.bz2"
_FEWEST_WORDS = 20

TOPICS = ("Abraham Lincoln", "Alkali metal", "Anarchism", "Angola", "Apollo 11", "Autism")


@cache
def _paragraphs(titles: tuple[str, ...] | None) -> list[Document]:
    from gensim.corpora.wikicorpus import extract_pages, filter_wiki
    from gensim.test.utils import datapath

    with bz2.open(datapath(_SAMPLE)) as dump:
        return [
            Document(line.replace("'''", "").replace("''", "").strip(), title)
            for title, markup, _ in extract_pages(dump, filter_namespaces=("0",))
            if titles is None or title in titles
            for line in filter_wiki(markup).split("\n")
            if line[:1] not in "*|!{}=:;# " and len(line.split()) >= _FEWEST_WORDS
        ]


BUILT_IN: dict[str, Callable[[], Iterator[Document]]] = {
    "wikipedia": lambda: iter(_paragraphs(None)),
    "wikipedia_topics": lambda: iter(_paragraphs(TOPICS)),
}
"""Paragraphs, labelled by their article: of every article, and of six long ones."""
