"""A finished word2vec run, as `load` and --predict use it."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from wordlab.research.algorithms.vectors import unit
from wordlab.research.data.io.frames import as_texts
from wordlab.research.data.io.outputs import check_output, check_room, with_columns, write_table
from wordlab.research.data.io.tables import read_table
from wordlab.research.errors import InputError
from wordlab.research.models.word2vec import Word2Vec
from wordlab.research.reporting.page import excerpt
from wordlab.research.runs.requests import Request
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.embeddings.ngrams import Vectors
from wordlab.research.tasks.embeddings.similarity import most_similar
from wordlab.research.tasks.embeddings.word2vec.config import Word2VecConfig
from wordlab.research.tasks.embeddings.word2vec.word_embeddings import WordEmbeddings

log = logging.getLogger(__name__)

_MOST_NAMED = 100


def query_vectors(embeddings: WordEmbeddings, queries: Sequence[str]) -> tuple[list[str], Vectors]:
    """Typed words in the lexicon's spelling, and their vectors. A warning names those without."""
    spelt = [embeddings.lexicon.spelt(query) for query in queries]
    vectors = embeddings.of_words(spelt)
    if unknown := list(dict.fromkeys(compress(queries, np.ravel(~vectors.any(axis=1))))):
        named = ", ".join(repr(excerpt(word, 40)) for word in unknown[:_MOST_NAMED])
        more = f" and {len(unknown) - _MOST_NAMED} more" if len(unknown) > _MOST_NAMED else ""
        log.warning("Not in the vocabulary, so without neighbours: %s%s.", named, more)
    return spelt, vectors


@dataclass(frozen=True, kw_only=True)
class WordRequest(Request):
    text_column: str | None = None
    """The column that holds the words; by default `word` or `text`."""
    topn: Annotated[int, Field(ge=1, le=1000)] = 10
    """How many neighbours each word gets."""


class Word2VecModel:
    """Trained word vectors, as `load` gives them: `vectors` has a row for each of `words`."""

    Request = WordRequest

    def __init__(self, stored: StoredRun[Word2VecConfig]) -> None:
        self._stored, self._embeddings = stored, WordEmbeddings.from_run(stored)
        self.words: list[str] = self._embeddings.lexicon.words
        self.vectors: np.ndarray = self._embeddings.vectors
        self.module = Word2Vec(
            len(self.words), self.vectors.shape[1], stored.config.window, stored.config.model
        )
        self._units = unit(self.vectors)

    @cached_property
    def variables(self) -> dict[str, Any]:
        """Those of `module`. After hierarchical softmax, the output vectors are zeros."""
        whole = WordEmbeddings.from_run(self._stored, for_training=True)
        return {"params": {"words": self.vectors, "outputs": whole.outputs_of(self.words)}}

    def tokenize(self, texts: Iterable[str]) -> list[list[str]]:
        """Each text's words as training would read them, with phrases joined."""
        return [list(self._embeddings.lexicon.tokens(text)) for text in as_texts(texts)]

    def embed(self, words: Iterable[str]) -> Vectors:
        """A row for each word. An unseen one has the mean of its n-grams, or else zeros."""
        return query_vectors(self._embeddings, as_texts(words))[1]

    def predict(self, words: Iterable[str], topn: int = 10) -> pd.DataFrame:
        """`neighbor_1`, `similarity_1` and so on for each word; blanks for one without a vector."""
        if topn < 1:
            raise InputError(f"topn cannot be {topn}. Ask for at least one neighbour.")
        spelt, vectors = query_vectors(self._embeddings, as_texts(words))
        rows = np.flatnonzero(vectors.any(axis=1))
        ids = [self._embeddings.lexicon.id(spelt[row]) for row in rows]
        excluded = np.array([-1 if id_ is None else id_ for id_ in ids], int)[:, None]
        nearest, cosines = most_similar(self._units, unit(vectors[rows]), excluded, topn)
        columns: dict[str, Any] = {}
        for rank in range(nearest.shape[1]):
            columns[f"neighbor_{rank + 1}"] = [self.words[row] for row in nearest[:, rank]]
            columns[f"similarity_{rank + 1}"] = cosines[:, rank].astype(float).round(6)
        frame = pd.DataFrame(columns, index=rows).reindex(range(len(spelt)))
        return frame.set_axis(words.index) if isinstance(words, pd.Series) else frame

    def answer(self, request: WordRequest) -> None:
        check_output(Path(request.output))
        names = [request.text_column] if request.text_column else ["word", "text"]
        table = read_table(
            Path(request.input), names, request.encoding, request.sheet, flag="--text-column"
        )
        words = table.texts(next(filter(table.has, names), names[0]), "--text-column")
        check_room(Path(request.output), table)
        found = self.predict(words, request.topn)
        write_table(Path(request.output), with_columns(table, dict(found.items())))
