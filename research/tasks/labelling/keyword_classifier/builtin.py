"""The keywords that built-in data and benchmarks bring, so that `--data NAME` is a whole task."""

from collections.abc import Iterable, Iterator

from wordlab.research.data.datasets.documents import Document

TASKS: dict[str, dict[str, list[str]]] = {
    "wikipedia_topics": {
        "Abraham Lincoln": ["slavery", "president"],
        "Alkali metal": ["sodium", "element"],
        "Anarchism": ["capitalism", "revolution"],
        "Angola": ["Africa", "Portuguese"],
        "Apollo 11": ["Moon", "astronauts"],
        "Autism": ["children", "diagnosis"],
    },
    "ag_news": {  # the seed words of WeSTClass (Meng, Shen, Zhang and Han 2018)
        "World": ["government", "military", "war"],
        "Sports": ["basketball", "football", "athletes"],
        "Business": ["stocks", "markets", "industries"],
        "Sci/Tech": ["computer", "telescope", "software"],
    },
    "bbc": {
        **{name: [name] for name in ("business", "entertainment", "politics", "sport")},
        "tech": ["technology"],
    },
    "20newsgroups": {
        name: [name] for name in ("computer", "sports", "science", "politics", "religion")
    },
}

_NEWSGROUPS = {
    "computer": ("comp.",),
    "sports": ("rec.",),
    "science": ("sci.",),
    "politics": ("talk.politics.",),
    "religion": ("alt.atheism", "soc.religion.", "talk.religion."),
}


def five_newsgroups(posts: Iterable[Document]) -> Iterator[Document]:
    """20 Newsgroups under five broad classes. misc.forsale fits none, and is left out."""
    for post in posts:
        for name, groups in _NEWSGROUPS.items():
            if post.label.startswith(groups):
                yield post._replace(label=name)
