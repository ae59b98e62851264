"""What word2vec and doc2vec share: gensim's settings, and the step from them to training."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from wordlab.research.data.text.corpus import Corpus, Lexicon, Tokenizer
from wordlab.research.data.text.phrases import Phrasing
from wordlab.research.errors import InputError
from wordlab.research.models.word2vec import DocumentModel, WordModel
from wordlab.research.runs.config import Count, NonNegative, Positive, SplitConfig, TextConfig, flag
from wordlab.research.runs.run import Run
from wordlab.research.tasks.embeddings.training.sgd import LayerName, Recipe, training
from wordlab.research.tasks.embeddings.training.subword_rows import SubwordTable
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
    phrases: bool = False
    """Join words that keep together, such as new_york, in training and in prediction."""
    phrase_threshold: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The normalised mutual information that a phrase must exceed; higher gives fewer."""
    phrase_min_count: Count = 5
    """A pair seen less often than this, or than --min-count, is no phrase."""
    phrase_passes: Annotated[int, Field(ge=1, le=4)] = 1
    """One pass joins two words; two also find longer phrases, such as new_york_times."""

    def recipe(self) -> Recipe:
        names = (field.name for field in dataclasses.fields(Recipe))
        return Recipe(**{name: getattr(self, name) for name in names if hasattr(self, name)})

    def recipe_for(self, corpus: Corpus, run: Run) -> Recipe:
        return self.recipe()

    def corpus(self, texts: Iterable[str], earlier: Lexicon | None = None) -> Corpus:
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
        self._warn_unused("phrases", "phrase_threshold", "phrase_min_count", "phrase_passes")
        fewest = max(self.phrase_min_count, self.min_count)
        phrasing = Phrasing(self.phrase_passes, self.phrase_threshold, fewest)
        rules = self.min_count, self.tokenizer, self.lowercase
        corpus = Corpus(texts, *rules, phrasing if self.phrases else None, earlier)
        if self.phrases and not any(corpus.lexicon.phrases):
            log.warning("No phrase was found. Lower --phrase-threshold or --phrase-min-count.")
        return corpus

    def _warn_unused(self, switch: str, *names: str) -> None:
        for name in names:
            if not getattr(self, switch) and getattr(self, name) != getattr(type(self), name):
                log.warning("%s does nothing without %s.", flag(name), flag(switch))


@dataclass(frozen=True, kw_only=True)
class Word2VecConfig(EmbeddingConfig):
    SOURCES: ClassVar[tuple[str, ...]] = ("data", "vectors")
    WHEN_ABSENT: ClassVar[Mapping[str, Any]] = {"step_version": 1}

    model: WordModel = "skipgram"
    """Skip-gram predicts between single words; CBOW predicts a word from its context's mean."""
    vectors: str | None = None
    """Train on from a word2vec run, or a word2vec, GloVe or fastText file. New words are added."""
    subwords: bool = False
    """Also learn fastText's character n-grams, so that unseen words get vectors."""
    min_n: Annotated[int, Field(ge=0)] = 3
    """The shortest n-gram, in characters."""
    max_n: Annotated[int, Field(ge=1, le=64)] = 6
    """The longest n-gram."""
    bucket: Count | None = None
    """The rows that n-grams are hashed to; by default 40 a word, from 100,000 to 2 million."""
    step_words: Annotated[int, Field(ge=64, le=65_536)] | None = None
    """Words in a step; by default about 1,000, and for a large corpus on an accelerator more."""
    step_version: Literal[1, 2] = 2
    """1 gives CBOW smaller steps with more noise words, and an accelerator the CPU's steps."""
    query_words: tuple[str, ...] = ()
    """The words whose neighbours the report shows; by default some common ones."""

    def recipe_for(self, corpus: Corpus, run: Run) -> Recipe:
        """A run keeps the size of step that it began with, on whatever device it goes on."""
        recipe = self.recipe()
        if (
            self.step_words
            or self.step_version == 1
            or self.subwords
            or self.output_layer != "negative"
        ):
            return recipe
        words = recipe.accelerator_step(corpus.lexicon) if run.placement.accelerated else None
        return dataclasses.replace(recipe, step_words=run.remember("step.json", lambda: words))

    def check_subwords(self) -> None:
        self._warn_unused("subwords", "min_n", "max_n", "bucket")
        if self.subwords and self.min_n > self.max_n:
            raise InputError(f"--min-n {self.min_n} is above --max-n {self.max_n}. Lower it.")


@dataclass(frozen=True, kw_only=True)
class Doc2VecConfig(EmbeddingConfig, SplitConfig):
    model: DocumentModel = "dbow"
    """PV-DBOW, alone or with skip-gram beside it; or PV-DM, by mean or by concatenation."""
    min_count: Count = 2
    """A word seen less often than this is dropped."""
    test_share: Annotated[float, Field(gt=0, lt=0.5)] = 0.2
    """The share of labelled documents that tests the probe, where the data has no test split."""


def fit_embeddings(
    config: EmbeddingConfig,
    corpus: Corpus,
    run: Run,
    subwords: SubwordTable | None = None,
    start: dict[str, Any] | None = None,
) -> tuple[Fitted, float]:
    """Train, and also return the words read in a second, by all seeds together."""
    log.info("%s", corpus_summary(config, corpus))
    with run.clock.training():
        fitted = run.fit(*training(corpus, config.recipe_for(corpus, run), subwords, start))
    words = corpus.words_read * config.recipe().passes(corpus.lexicon) * config.seeds
    return fitted, words / run.clock.seconds()["train"]


def corpus_summary(config: EmbeddingConfig, corpus: Corpus) -> str:
    return (
        f"{config.recipe().passes(corpus.lexicon)} epoch(s) over {corpus.documents:,} training"
        f" document(s) of {corpus.words_read:,} words. The vocabulary has"
        f" {len(corpus.lexicon.words):,} words, which are {len(corpus) / corpus.words_read:.1%} of"
        " the text."
    )
