"""What word2vec and doc2vec share: gensim's settings, and the step from them to training."""

import dataclasses
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from wordlab.research.data.text.corpus import Corpus, Tokenizer
from wordlab.research.errors import InputError
from wordlab.research.reporting.page import Section
from wordlab.research.reporting.plots import curves, series
from wordlab.research.runs.config import Count, NonNegative, Positive, TextConfig
from wordlab.research.runs.run import Run
from wordlab.research.tasks.embeddings.training import LayerName, Recipe, training
from wordlab.research.train.job import Fitted

log = logging.getLogger(__name__)

LEXICON = "vocabulary.json"


@dataclass(frozen=True, kw_only=True)
class EmbeddingConfig(TextConfig):
    output_layer: LayerName = "negative"
    """Negative sampling, hierarchical softmax, or the full softmax."""
    vector_size: Annotated[int, Field(ge=1, le=4096)] = 100
    """The width of a vector."""
    window: Annotated[int, Field(ge=1, le=256)] = 5
    """The farthest that a context word lies from its target."""
    min_count: Count = 5
    """A word seen less often than this is dropped."""
    sample: NonNegative = 1e-3
    """Words that make up more than about this share of the text are thinned out; 0 keeps all."""
    negative: Annotated[int, Field(ge=0, le=256)] = 5
    """Noise words for each prediction, in negative sampling."""
    ns_exponent: Annotated[float, Field(ge=-4, le=4)] = 0.75
    """Noise words are drawn in proportion to their count to this power."""
    epochs: Count | None = None
    """Passes over the corpus; by default more for a smaller one, up to 200."""
    alpha: Positive = 0.025
    """The first learning rate."""
    min_alpha: NonNegative = 1e-4
    """The last learning rate."""
    tokenizer: Tokenizer = "words"
    """`words` finds the words and drops punctuation; `whitespace` keeps your own tokens."""
    lowercase: bool = True
    """Whether letter case is ignored."""

    def recipe(self) -> Recipe:
        return Recipe(**{f.name: getattr(self, f.name) for f in dataclasses.fields(Recipe)})

    def corpus(self, texts: Iterable[str]) -> Corpus:
        if self.output_layer == "negative" and not self.negative:
            raise InputError(
                "--negative 0 leaves nothing to learn from. Raise it, or for gensim's hs=1 use"
                " --output-layer hierarchical."
            )
        if self.min_alpha > self.alpha:
            raise InputError(
                f"The rate falls from --alpha {self.alpha} to --min-alpha {self.min_alpha}, which"
                " must not be the higher one. Lower --min-alpha."
            )
        return Corpus(texts, self.min_count, self.tokenizer, self.lowercase)


def fit_embeddings(config: EmbeddingConfig, corpus: Corpus, run: Run) -> tuple[Fitted, float]:
    """Train, and also return the words read in a second, by all seeds together."""
    run.remember(LEXICON, lambda: dataclasses.asdict(corpus.lexicon))
    log.info("%s", corpus_summary(config, corpus))
    with run.clock.training():
        fitted = run.fit(*training(corpus, config.recipe()))
    words = corpus.words_read * config.recipe().passes(corpus.lexicon) * config.seeds
    return fitted, words / run.clock.seconds()["train"]


def corpus_summary(config: EmbeddingConfig, corpus: Corpus) -> str:
    return (
        f"{config.recipe().passes(corpus.lexicon)} epoch(s) over {corpus.documents:,} training"
        f" document(s) of {corpus.words_read:,} words. The vocabulary has"
        f" {len(corpus.lexicon.words):,} words, which are {len(corpus) / corpus.words_read:.1%} of"
        " the text."
    )


def training_section(fitted: Fitted) -> Section:
    loss = {"sample of the corpus": series(fitted.history, "loss")}
    return Section("Training", [curves(loss, "loss", "The mean loss of one prediction.")])
