"""word2vec's settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

from pydantic import Field

from wordlab.research.errors import InputError
from wordlab.research.models.word2vec import Word2VecVariant
from wordlab.research.runs.config import Count
from wordlab.research.tasks.embeddings.config import EmbeddingConfig
from wordlab.research.tasks.embeddings.ngrams import SubwordVersion
from wordlab.research.tasks.embeddings.training.sgd import Recipe, StepVersion


@dataclass(frozen=True, kw_only=True)
class Word2VecConfig(EmbeddingConfig):
    SOURCES: ClassVar[tuple[str, ...]] = ("data", "vectors")
    WHEN_ABSENT: ClassVar[Mapping[str, Any]] = {"step_version": 1, "subword_version": 1}

    model: Word2VecVariant = "skipgram"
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
    subword_version: SubwordVersion = 2
    """No flag. Version 1 gave n-grams to the word `</s>`."""
    step_words: Annotated[int, Field(ge=64, le=65_536)] | None = None
    """Words in a step; by default about 1,000, and for a large corpus on an accelerator more."""
    step_version: StepVersion = 3
    """2 has no kernel for the CPU, lowers CBOW's rate in a straight line, and gives its subwords
    more noise words. 1 also gives plain CBOW smaller steps with more noise words, and an
    accelerator the CPU's steps."""
    query_words: tuple[str, ...] = ()
    """The words whose neighbours the report shows; by default some common ones."""

    def recipe(self) -> Recipe:
        return replace(super().recipe(), step_words=self.step_words, step_version=self.step_version)

    def check_subwords(self) -> None:
        self._warn_unused("subwords", "min_n", "max_n", "bucket")
        if self.subwords and self.min_n > self.max_n:
            raise InputError(f"--min-n {self.min_n} is above --max-n {self.max_n}. Lower it.")
