"""From texts to all that the classifier sees of them: n-grams, vectors and keyword scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from wordlab.research.algorithms.vectors import Vectors
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.encoder import EncodedTexts, SentenceEncoder
from wordlab.research.tasks.labelling.features.graph import Anchors, KnnGraph
from wordlab.research.tasks.labelling.features.hashes import digests
from wordlab.research.tasks.labelling.features.lsa import LSA
from wordlab.research.tasks.labelling.features.matrix import Weights
from wordlab.research.tasks.labelling.features.ngrams import IdfTable, NgramVectorizer
from wordlab.research.tasks.labelling.features.terms import TermVectorizer
from wordlab.research.tasks.labelling.keywords.method import KeywordMethod, KeywordPredictions
from wordlab.research.tasks.labelling.learning.methods import GivenLabels, MethodInputs

_IDF_KEYS = ("keys", "rarity", "unseen")
"""The fields of an `IdfTable`, as a run's files name them."""
_FEW_LABELS = 3000
"""With more labels, the n-grams leave the document vectors nothing to add by themselves."""


class FeaturizedTexts(NamedTuple):
    """Some distinct texts, as the classifier sees them."""

    bags: BagOfWords
    vectors: Vectors
    inputs: MethodInputs
    by_keywords: KeywordPredictions | None


@dataclass(frozen=True)
class Featurizer:
    """Turns texts into the methods' inputs. Of the labels it knows only classes and number."""

    classes: list[str]
    multi_label: bool
    ngrams: NgramVectorizer
    embedding: LSA | SentenceEncoder
    with_vectors: bool
    """Whether the document vectors get an SVM of their own."""
    anchors: Anchors | None
    anchor_digests: np.ndarray
    keywords: KeywordMethod | None
    described: Weights | None = None
    """The model that the classes' names and descriptions taught, on the features of `svm`."""

    @classmethod
    def fit(
        cls,
        bags: BagOfWords,
        labels: GivenLabels,
        ngrams: NgramVectorizer,
        embedding: LSA | SentenceEncoder,
        graph: KnnGraph,
        encoded: EncodedTexts | None,
        keywords: KeywordMethod | None,
        always_smooth: bool = False,
    ) -> tuple[Self, FeaturizedTexts]:
        """The featurizer, and the corpus's own features."""
        labelled = int(labels.known.sum())
        with_vectors = 0 < labelled <= _FEW_LABELS
        with_graph = always_smooth or 0 < 2 * labelled <= len(labels.known)
        names = digests(bags.texts[row] for row in graph.anchors) if with_graph else []
        featurizer = cls(
            labels.classes,
            labels.multi_label,
            ngrams,
            embedding,
            with_vectors,
            graph.smoothed_anchors if with_graph else None,
            np.array(names, bytes),
            keywords,
        )
        smoothed = graph.smoothed if with_graph else None
        return featurizer, featurizer._featurized(bags, graph.vectors, smoothed, encoded)

    def featurize(self, bags: BagOfWords, texts: Sequence[str]) -> FeaturizedTexts:
        """`texts` are those of `bags`, as they were typed."""
        encoded, smoothed = None, None
        if isinstance(self.embedding, LSA):
            vectors = self.embedding.transform(bags)
        else:
            vectors = (encoded := self.embedding(texts)).centred()
        if self.anchors:
            places = {
                name: row for row, name in enumerate(self.anchor_digests.astype(str).tolist())
            }
            found = np.array([places.get(name, -1) for name in digests(bags.texts)])
            smoothed = self.anchors.transform(vectors, found)
        return self._featurized(bags, vectors, smoothed, encoded)

    def _featurized(
        self,
        bags: BagOfWords,
        vectors: Vectors,
        smoothed: Vectors | None,
        encoded: EncodedTexts | None,
    ) -> FeaturizedTexts:
        whitened = encoded.whitened() if encoded and self.keywords else None
        by_keywords = self.keywords.predict(bags, whitened) if self.keywords else None
        dense = {"vectors": vectors} if self.with_vectors else {}
        inputs = MethodInputs.of(
            self.ngrams.transform(bags),
            vectors if encoded else None,
            dense | ({} if smoothed is None else {"graph": smoothed}),
            by_keywords.scores(self.classes, self.multi_label) if by_keywords else None,
        )
        return self.with_described(FeaturizedTexts(bags, vectors, inputs, by_keywords))

    def with_described(self, featurized: FeaturizedTexts) -> FeaturizedTexts:
        """The descriptions' scores take the keywords' place, or are averaged with theirs."""
        if self.described is None:
            return featurized
        scores = (inputs := featurized.inputs).features["svm"].dot(self.described)
        if inputs.keywords is not None:
            scores = (scores + inputs.keywords) / 2
        if not self.multi_label:
            scores = special.log_softmax(scores, axis=1)
        return featurized._replace(inputs=inputs._replace(keywords=scores))

    def arrays(self) -> dict[str, np.ndarray]:
        """What a run stores of it, apart from the terms, the encoder and the keywords' model."""
        arrays = {"with_vectors": np.array(self.with_vectors), "digests": self.anchor_digests}
        for kind, table in self.ngrams._asdict().items():
            arrays |= {f"{kind}_{key}": part for key, part in zip(_IDF_KEYS, table, strict=True)}
        if isinstance(self.embedding, LSA):
            arrays |= {"axes": self.embedding.axes, "mean": self.embedding.mean}
        if self.described is not None:
            arrays["described"] = self.described
        return arrays | (self.anchors._asdict() if self.anchors else {})

    @classmethod
    def restore(
        cls,
        arrays: Mapping[str, Any],
        classes: list[str],
        multi_label: bool,
        embedding: TermVectorizer | SentenceEncoder,
        keywords: KeywordMethod | None,
    ) -> Self:
        kinds = NgramVectorizer._fields
        tables = (IdfTable(*(arrays[f"{kind}_{key}"] for key in _IDF_KEYS)) for kind in kinds)
        return cls(
            classes,
            multi_label,
            NgramVectorizer(*tables),
            LSA(embedding, arrays["axes"], arrays["mean"])
            if isinstance(embedding, TermVectorizer)
            else embedding,
            bool(arrays["with_vectors"]),
            Anchors(arrays["vectors"], arrays["smoothed"]) if "smoothed" in arrays else None,
            arrays["digests"],
            keywords,
            arrays.get("described"),
        )
