"""From texts to all that the classifier sees of them: n-grams, vectors and the keywords' hints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from wordlab.research.algorithms.vectors import Vectors
from wordlab.research.tasks.labelling.features.bags import Bags
from wordlab.research.tasks.labelling.features.encoder import Encoded, Encoder
from wordlab.research.tasks.labelling.features.hashes import digests
from wordlab.research.tasks.labelling.features.lsa import Latent
from wordlab.research.tasks.labelling.features.ngrams import NGrams, Vocabulary
from wordlab.research.tasks.labelling.features.space import Anchors, Space
from wordlab.research.tasks.labelling.features.terms import Terms
from wordlab.research.tasks.labelling.keywords.method import Hints, KeywordMethod
from wordlab.research.tasks.labelling.learning.methods import Inputs, Labels

_FEW_LABELS = 3000
"""With more, the n-grams leave the document vectors nothing to add by themselves."""


class Described(NamedTuple):
    """Some distinct texts, as the classifier sees them."""

    bags: Bags
    vectors: Vectors
    inputs: Inputs
    hints: Hints | None


@dataclass(frozen=True)
class Featurizer:
    """It is fitted to a corpus, of whose labels it knows only the classes and the number."""

    classes: list[str]
    multi_label: bool
    ngrams: NGrams
    embedding: Latent | Encoder
    with_vectors: bool
    """Whether the document vectors get an SVM of their own."""
    anchors: Anchors | None
    anchor_digests: np.ndarray
    keywords: KeywordMethod | None

    @classmethod
    def fit(
        cls,
        bags: Bags,
        labels: Labels,
        ngrams: NGrams,
        embedding: Latent | Encoder,
        space: Space,
        encoded: Encoded | None,
        keywords: KeywordMethod | None,
        always_smooth: bool = False,
    ) -> tuple[Self, Described]:
        """The featurizer, and the corpus as it describes it."""
        labelled = int(labels.known.sum())
        with_vectors = 0 < labelled <= _FEW_LABELS
        with_graph = always_smooth or 0 < 2 * labelled <= len(labels.known)
        names = digests(bags.texts[row] for row in space.anchors) if with_graph else []
        featurizer = cls(
            labels.classes,
            labels.multi_label,
            ngrams,
            embedding,
            with_vectors,
            space.fitted if with_graph else None,
            np.array(names, bytes),
            keywords,
        )
        smoothed = space.smoothed if with_graph else None
        return featurizer, featurizer._described(bags, space.vectors, smoothed, encoded)

    def describe(self, bags: Bags, texts: Sequence[str]) -> Described:
        """`texts` are those of `bags`, as they were typed."""
        encoded, smoothed = None, None
        if isinstance(self.embedding, Latent):
            vectors = self.embedding.vectors(bags)
        else:
            vectors = (encoded := self.embedding(texts)).centred()
        if self.anchors:
            places = {
                name: row for row, name in enumerate(self.anchor_digests.astype(str).tolist())
            }
            found = np.array([places.get(name, -1) for name in digests(bags.texts)])
            smoothed = self.anchors.place(vectors, found)
        return self._described(bags, vectors, smoothed, encoded)

    def _described(
        self, bags: Bags, vectors: Vectors, smoothed: Vectors | None, encoded: Encoded | None
    ) -> Described:
        hints = self.keywords.hints(bags, encoded and encoded.features()) if self.keywords else None
        dense = {"vectors": vectors} if self.with_vectors else {}
        inputs = Inputs.of(
            self.ngrams.features(bags),
            vectors if encoded else None,
            dense | ({} if smoothed is None else {"graph": smoothed}),
            hints.scores(self.classes, self.multi_label) if hints else None,
        )
        return Described(bags, vectors, inputs, hints)

    def arrays(self) -> dict[str, np.ndarray]:
        """All but the terms, the encoder and the keywords' model."""
        arrays = {"with_vectors": np.array(self.with_vectors), "digests": self.anchor_digests}
        for kind, vocabulary in self.ngrams._asdict().items():
            arrays |= {f"{kind}_{name}": part for name, part in vocabulary._asdict().items()}
        if isinstance(self.embedding, Latent):
            arrays |= {"axes": self.embedding.axes, "mean": self.embedding.mean}
        return arrays | (self.anchors._asdict() if self.anchors else {})

    @classmethod
    def restore(
        cls,
        arrays: Mapping[str, Any],
        classes: list[str],
        multi_label: bool,
        embedding: Terms | Encoder,
        keywords: KeywordMethod | None,
    ) -> Self:
        parts = Vocabulary._fields
        kinds = (Vocabulary(*(arrays[f"{kind}_{p}"] for p in parts)) for kind in NGrams._fields)
        return cls(
            classes,
            multi_label,
            NGrams(*kinds),
            Latent(embedding, arrays["axes"], arrays["mean"])
            if isinstance(embedding, Terms)
            else embedding,
            bool(arrays["with_vectors"]),
            Anchors(arrays["vectors"], arrays["smoothed"]) if "smoothed" in arrays else None,
            arrays["digests"],
            keywords,
        )
