"""Where a trained model is kept: in a run's folder, or in a dictionary that can be pickled."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import PyTree


class ModelWriter(Protocol):
    """The part of `Run` that stores a model."""

    def remember(self, name: str, make: Callable[[], Any]) -> Any: ...
    def keep_arrays(self, name: str, arrays: Mapping[str, Any]) -> None: ...
    def keep_weights(self, weights: PyTree, stage: str) -> None: ...


class ModelReader(Protocol):
    """The part of `StoredRun` that reads it back."""

    def recall(self, name: str) -> Any: ...
    def arrays(self, name: str) -> dict[str, np.ndarray]: ...
    def weights(self, stage: str) -> PyTree: ...


@dataclass(frozen=True)
class MemoryStore:
    """A writer and reader that keeps JSON and arrays under the names that a run gives them."""

    content: dict[str, Any] = field(default_factory=dict)

    def remember(self, name: str, make: Callable[[], Any]) -> Any:
        return self.content.setdefault(name, make())

    def keep_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        self.content[name] = dict(arrays)

    def keep_weights(self, weights: PyTree, stage: str) -> None:
        self.content[stage] = weights

    def recall(self, name: str) -> Any:
        return self.content[name]

    arrays = weights = recall
