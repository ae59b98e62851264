from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors
from gensim.test.utils import datapath

from wordlab.research.algorithms.vectors import unit
from wordlab.research.tasks.embeddings.similarity import most_similar
from wordlab.research.tasks.embeddings.word2vec.evaluation import analogies, similarity


@pytest.fixture(scope="module")
def keyed():
    """Noisy vectors in which the family analogies half hold, and some words have two spellings."""
    rng = np.random.default_rng(0)
    family = Path(datapath("questions-words.txt")).read_text().split(": family\n")[1].split(":")[0]
    vectors = {}
    for he, she in dict.fromkeys(tuple(line.split()[:2]) for line in family.splitlines()):
        vectors[he] = rng.normal(size=12)
        vectors[she] = vectors[he] + np.eye(12)[0] * 2 + rng.normal(size=12) * 0.6
    vectors |= {word.title(): vectors[word] + 0.1 for word in list(vectors)[:6]}
    for word in Path(datapath("wordsim353.tsv")).read_text().split("\n", 2)[2].split()[:300]:
        vectors.setdefault(word, rng.normal(size=12))
    keyed = KeyedVectors(12)
    keyed.add_vectors(list(vectors), np.array(list(vectors.values())))
    return keyed


def test_analogies_agree_with_gensim(keyed):
    theirs, sections = keyed.evaluate_word_analogies(datapath("questions-words.txt"))
    ours = analogies(keyed.index_to_key, keyed.vectors)["all"]
    assert 0.1 < theirs < 0.9
    assert ours == (theirs, len(sections[-1]["correct"] + sections[-1]["incorrect"]), 19_544)


def test_similarity_agrees_with_gensim(keyed):
    theirs = keyed.evaluate_word_pairs(datapath("wordsim353.tsv"))[1].statistic
    assert similarity(keyed.index_to_key, keyed.vectors).value == pytest.approx(theirs, abs=1e-3)


def test_neighbours_agree_with_gensim(keyed):
    rows, cosines = most_similar(unit(keyed.vectors), keyed.vectors[[9]], np.array([[9]]), 5)
    words, theirs = zip(*keyed.most_similar(keyed.index_to_key[9], topn=5), strict=True)
    assert tuple(keyed.index_to_key[row] for row in rows[0]) == words
    np.testing.assert_allclose(cosines[0], theirs, atol=1e-6)
