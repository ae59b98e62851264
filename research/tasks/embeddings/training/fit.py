"""Training vectors in a run, and what the run says of it."""

import logging
from dataclasses import replace
from typing import Any

from wordlab.research.data.text.corpus import Corpus
from wordlab.research.runs.run import Run
from wordlab.research.tasks.embeddings.training.sgd import Recipe, training
from wordlab.research.tasks.embeddings.training.subword_rows import SubwordTable
from wordlab.research.train.job import Fitted
from wordlab.research.train.sharding import on_host

log = logging.getLogger(__name__)


def fit_embeddings(
    run: Run,
    seeds: int,
    corpus: Corpus,
    recipe: Recipe,
    subwords: SubwordTable | None = None,
    start: dict[str, Any] | None = None,
) -> tuple[Fitted, float]:
    """Train, and also return the words read in a second, by so many `seeds` together."""
    log.info("%s", corpus_summary(corpus, recipe))
    with run.clock.training():
        fitted = run.fit(*training(corpus, recipe, subwords, start))
    fitted = replace(fitted, weights=on_host(fitted.weights))  # the vectors are written as a table
    words = corpus.words_read * recipe.passes(corpus.lexicon) * seeds
    return fitted, words / run.clock.seconds()["train"]


def corpus_summary(corpus: Corpus, recipe: Recipe) -> str:
    return (
        f"{recipe.passes(corpus.lexicon)} epoch(s) over {corpus.documents:,} training"
        f" document(s) of {corpus.words_read:,} words. The vocabulary has"
        f" {len(corpus.lexicon.words):,} words, which are {len(corpus) / corpus.words_read:.1%} of"
        " the text."
    )
