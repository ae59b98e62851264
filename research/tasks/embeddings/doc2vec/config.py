"""doc2vec's settings."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from wordlab.research.models.word2vec import Doc2VecVariant
from wordlab.research.runs.config import Count, SplitConfig
from wordlab.research.tasks.embeddings.config import EmbeddingConfig


@dataclass(frozen=True, kw_only=True)
class Doc2VecConfig(EmbeddingConfig, SplitConfig):
    model: Doc2VecVariant = "dbow"
    """PV-DBOW, alone or with skip-gram beside it; or PV-DM, by mean or by concatenation."""
    min_count: Count = 2
    """A word seen less often than this is dropped."""
    test_share: Annotated[float, Field(gt=0, lt=0.5)] = 0.2
    """The share of labelled documents that tests the probe, where the data has no test split."""
