"""What `wordlab.data.load` gives."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float, Int


@dataclass(frozen=True, repr=False, eq=False)
class DataSplit:
    """Each field has an entry for each text, or is None where the source has no such thing.

    Attributes:
        texts: The texts. Of parallel text, the sources.
        labels: Each text's place in `Splits.classes`. With `multi_label`, a column for each class,
            and the rows of one text are joined.
        pairs: The second text of each pair. Of parallel text, the translations.
        scores: Each text's or pair's number, in the source's own unit.
        words: The words of each tagged sentence.
        tags: A tag for each of those words, such as "B-PER".
    """

    texts: list[str]
    labels: Int[np.ndarray, "texts"] | Bool[np.ndarray, "texts classes"] | None = None
    pairs: list[str] | None = None
    scores: Float[np.ndarray, "texts"] | None = None
    words: list[list[str]] | None = None
    tags: list[list[str]] | None = None

    def __len__(self) -> int:
        return len(self.texts)

    def __repr__(self) -> str:
        present = (name for name, value in vars(self).items() if value is not None)
        return f"DataSplit({len(self):,} {', '.join(present)})"


@dataclass(frozen=True, eq=False)
class Splits:
    """A source in splits. One that it lacks is None, unless `hold_out=True` drew it.

    Attributes:
        train: All the rows of a source that has no splits of its own.
        validation: The rows to choose a model by.
        test: The rows to report on.
        unlabelled: The training rows that have no label or score, where others have one.
        classes: The names of the labels, or of the tags. Numbers are in order of their value.
    """

    train: DataSplit
    validation: DataSplit | None = None
    test: DataSplit | None = None
    unlabelled: DataSplit | None = None
    classes: list[str] = field(default_factory=list)
