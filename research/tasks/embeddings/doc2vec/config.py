"""doc2vec's settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field
from tyro.conf import Suppress

from wordlab.research.models.word2vec import Doc2VecVariant
from wordlab.research.runs.config import Count, SplitConfig
from wordlab.research.tasks.embeddings.config import EmbeddingConfig
from wordlab.research.tasks.embeddings.training.sgd import Recipe


@dataclass(frozen=True, kw_only=True)
class Doc2VecConfig(EmbeddingConfig, SplitConfig):
    WHEN_ABSENT: ClassVar[Mapping[str, Any]] = {"step_version": 2}

    model: Doc2VecVariant = "dbow"
    """PV-DBOW, alone or with skip-gram beside it; or PV-DM, by mean or by concatenation."""
    min_count: Count = 2
    """A word seen less often than this is dropped."""
    test_share: Annotated[float, Field(gt=0, lt=0.5)] = 0.2
    """The share of labelled documents that tests the probe, where the data has no test split."""
    step_version: Annotated[Literal[2, 3], Suppress] = 3
    """No flag. Version 2 had no kernel for the CPU, and other counts of noise words."""

    def recipe(self) -> Recipe:
        return replace(super().recipe(), step_version=self.step_version)
