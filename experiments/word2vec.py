"""Learn word vectors from plain text, with skip-gram or CBOW.

    python launch.py --experiment word2vec --data corpus.txt --out runs/words

docs/word2vec.md explains every setting, and has the benchmark figures.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from wordlab.experiments.harness.launch import launch
from wordlab.research.data.io.frames import as_texts
from wordlab.research.data.io.outputs import check_output, with_columns, write_table
from wordlab.research.data.io.tables import read_table
from wordlab.research.data.text.corpus import Corpus, Lexicon
from wordlab.research.errors import InputError
from wordlab.research.models.word2vec import WordModel
from wordlab.research.reporting.page import Grid, Section, excerpt
from wordlab.research.runs.requests import Request
from wordlab.research.runs.run import Outcome, Result, Run
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.embeddings.config import (
    LEXICON,
    EmbeddingConfig,
    corpus_summary,
    fit_embeddings,
    training_section,
)
from wordlab.research.tasks.embeddings.report import analogy_section, neighbor_section, word_map
from wordlab.research.tasks.embeddings.similarity import (
    Score,
    analogies,
    most_similar,
    similarity,
    unit,
)
from wordlab.research.tasks.embeddings.vector_files import VECTORS_FILE, write_vectors

log = logging.getLogger(__name__)

_TESTS = {"analogy": "Analogies: accuracy", "wordsim353": "WordSim-353: Spearman's ρ"}
_MOST_NAMED = 100


@dataclass(frozen=True, kw_only=True)
class Config(EmbeddingConfig):
    data: str = "wikipedia"
    """A file (.txt: a document a line), a folder, a built-in or benchmark name, or tfds:NAME."""
    model: WordModel = "skipgram"
    """Skip-gram predicts between single words; CBOW predicts a word from its context's mean."""
    query_words: tuple[str, ...] = ()
    """The words whose neighbours the report shows; by default some common ones."""


TINY = Config(data="wikipedia_topics", vector_size=4, min_count=20, epochs=2)


def run(config: Config) -> Result:
    """Train, or go on training, and write the run folder."""
    return launch(config, _read, _train)


def _read(config: Config) -> Corpus:
    def training_texts() -> Iterator[str]:
        held_out = 0
        for document in config.source().streamed():
            held_out += document.split != "train"
            if document.split == "train":
                yield document.text
        if held_out:
            log.info("The source's %d validation and test documents are left out.", held_out)

    return config.corpus(training_texts())


def _known(lexicon: Lexicon, words: Sequence[str]) -> dict[int, int]:
    """The id of each known word, by its position. The others are named in a warning."""
    ids = {row: lexicon.find(word) for row, word in enumerate(words)}
    if unknown := list(dict.fromkeys(words[row] for row in ids if ids[row] is None)):
        named = ", ".join(repr(excerpt(word, 40)) for word in unknown[:_MOST_NAMED])
        more = f" and {len(unknown) - _MOST_NAMED} more" if len(unknown) > _MOST_NAMED else ""
        log.warning("Not in the vocabulary, so without neighbours: %s%s.", named, more)
    return {row: found for row, found in ids.items() if found is not None}


def _train(config: Config, corpus: Corpus, run: Run) -> Outcome:
    words = corpus.lexicon.words
    queries = list(_known(corpus.lexicon, config.query_words).values())
    fitted, speed = fit_embeddings(config, corpus, run)
    tables = [weights["words"] for weights in fitted.weights]
    write_vectors(run.folder / VECTORS_FILE, words, tables[0])

    sections = [analogies(words, table) for table in tables]
    scores = [
        {"analogy": own["all"], "wordsim353": similarity(words, table)}
        | {"validation_simlex999": similarity(words, table, "simlex999.txt")}
        for own, table in zip(sections, tables, strict=True)
    ]
    members = [
        {name: score.value for name, score in own.items() if np.isfinite(score.value)}
        | {"words_per_second": speed}
        for own in scores
    ]
    if missing := [name for name in _TESTS if name not in members[0]]:
        log.warning(
            "No %s score: too few of the English test words are known.", " or ".join(missing)
        )
    about = (
        f"{config.data}, with {config.model}, at {speed:,.0f} words a second."
        f" {corpus_summary(config, corpus)} {VECTORS_FILE}, --predict and the neighbours below use"
        f" seed {run.seeds[0]}."
    )
    return Outcome(
        members,
        [
            Section("Result", [_scores_grid(scores), about]),
            neighbor_section(words, tables[0], queries),
            word_map(words, tables[0], queries),
            *analogy_section(sections[0]),
            training_section(fitted),
        ],
    )


def _scores_grid(scores: Sequence[dict[str, Score]]) -> Grid:
    rows = []
    for name, title in _TESTS.items():
        mean = np.mean([own[name].value for own in scores])
        _, asked, total = scores[0][name]
        rows.append([title, mean if np.isfinite(mean) else None, asked, total])
    caption = (
        "Only items whose words are all known are asked, and random vectors score about 0. The"
        " tests are of general English, and analogies take millions of words to learn."
    )
    return Grid(["Test", "Score", "Items asked", "Items in all"], rows, caption)


@dataclass(frozen=True, kw_only=True)
class WordRequest(Request):
    text_column: str | None = None
    """The column that holds the words; by default `word` or `text`."""
    topn: Annotated[int, Field(ge=1, le=1000)] = 10
    """How many neighbours each word gets."""


class Model:
    """Trained word vectors, as `load` gives them: `vectors` has a row for each of `words`."""

    Request = WordRequest

    def __init__(self, stored: StoredRun) -> None:
        self._lexicon = Lexicon(**stored.recall(LEXICON))
        self.words: list[str] = self._lexicon.words
        self.vectors: np.ndarray = stored.weights()["words"]
        self._units = unit(self.vectors)

    def predict(self, words: Iterable[str], topn: int = 10) -> pd.DataFrame:
        """`neighbor_1`, `similarity_1` and so on for each word; blanks for an unknown one."""
        if topn < 1:
            raise InputError(f"topn cannot be {topn}. Ask for at least one neighbour.")
        queries = as_texts(words)
        known = _known(self._lexicon, queries)
        ids = np.array(list(known.values()), int)
        nearest, cosines = most_similar(self._units, self._units[ids], ids[:, None], topn)
        columns: dict[str, Any] = {}
        for rank in range(nearest.shape[1]):
            columns[f"neighbor_{rank + 1}"] = [self.words[row] for row in nearest[:, rank]]
            columns[f"similarity_{rank + 1}"] = cosines[:, rank].astype(float).round(6)
        frame = pd.DataFrame(columns, index=list(known)).reindex(range(len(queries)))
        return frame.set_axis(words.index) if isinstance(words, pd.Series) else frame

    def answer(self, request: WordRequest) -> None:
        check_output(Path(request.output))
        names = [request.text_column] if request.text_column else ["word", "text"]
        table = read_table(
            Path(request.input), names, request.encoding, request.sheet, flag="--text-column"
        )
        words = table.texts(next(filter(table.has, names), names[0]), "--text-column")
        found = self.predict(words, request.topn)
        write_table(Path(request.output), with_columns(table, dict(found.items())))
