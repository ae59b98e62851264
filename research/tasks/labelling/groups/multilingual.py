"""What the groups need when the texts are in several languages."""

from dataclasses import replace

import numpy as np
from jaxtyping import Int
from sklearn.metrics import homogeneity_score

from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.graph import KnnGraph, smooth
from wordlab.research.tasks.labelling.features.lsa import LSA
from wordlab.research.tasks.labelling.groups.languages import Languages
from wordlab.research.tasks.labelling.model.training import EmbeddedCorpus

MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def _content_lsa(lsa: LSA, bags: BagOfWords, function_words: set[str], seed: int) -> LSA:
    forms = zip(bags.words, bags.stems, strict=True)
    content = {form for both in forms if both[0] not in function_words for form in both}
    terms = zip(lsa.terms.terms, lsa.terms.frequencies, strict=True)
    kept = {term: count for term, count in terms if term in content and term not in function_words}
    return LSA.fit(bags, replace(lsa.terms, terms=[*kept], frequencies=[*kept.values()]), seed)


def by_content(
    embedded: EmbeddedCorpus, bags: BagOfWords, seed: int
) -> tuple[EmbeddedCorpus, Int[np.ndarray, "anchors"] | None]:
    """Vectors without the function words, and each anchor's language, if there are several.

    A text's neighbours have a say in its language, since it may be too short to tell.
    """
    graph = embedded.graph
    languages = Languages(bags.counts[graph.anchors], bags.words)
    if not languages.several():
        return embedded, None
    spoken = (languages.hits + smooth(graph.adjacency, languages.hits) / 2).argmax(axis=1)
    if isinstance(embedded.embedding, LSA):
        lsa = _content_lsa(embedded.embedding, bags, languages.function_words, seed)
        vectors = lsa.transform(bags)
        if (kept := vectors[graph.anchors].any(axis=1)).mean() > 0.5:  # most have a content word
            graph, spoken = KnnGraph(vectors, graph.anchors[kept]), spoken[kept]
            embedded = embedded._replace(graph=graph, embedding=lsa)
    return embedded, spoken


def follow_languages(
    groups: Int[np.ndarray, "anchors"], languages: Int[np.ndarray, "anchors"]
) -> bool:
    """Whether a text's group tells most of what there is to know of its language."""
    return bool(np.ptp(languages) and homogeneity_score(languages, groups) > 0.5)
