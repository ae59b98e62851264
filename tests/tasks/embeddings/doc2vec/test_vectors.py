import numpy as np
import pytest

from wordlab.research.algorithms.vectors import unit
from wordlab.research.data.text.corpus import Corpus, Lexicon
from wordlab.research.tasks.embeddings.doc2vec.vectors import Inference, trained_vectors
from wordlab.research.tasks.embeddings.training.sgd import Recipe, training
from wordlab.research.train.fit import fit

pytestmark = pytest.mark.slow


def text(topic, length, seed):
    """Every other word is filler, or PV-DM would read the topic from a word's neighbours alone."""
    numbers = enumerate(np.random.default_rng(seed).integers(30, size=length))
    return " ".join(f"f{number}" if at % 2 else f"t{topic}w{number}" for at, number in numbers)


@pytest.fixture(
    scope="module",
    params=[("dbow", "negative"), ("dbow-words", "hierarchical"), ("dm-concat", "negative")],
    ids="-".join,
)
def trained(request, tmp_path_factory):
    corpus = Corpus([text(row % 3, 40, row) for row in range(150)] + ["unheard of"])
    recipe = Recipe(*request.param, vector_size=8, window=1, sample=6e-3, epochs=20, alpha=0.05)
    weights = fit(*training(corpus, recipe), tmp_path_factory.mktemp("run")).weights[0]
    return trained_vectors(corpus, weights), Inference(recipe, corpus.lexicon, weights)


def test_inference_takes_the_softmax_steps_worked_out_in_numpy():
    lexicon = Lexicon(["a", "b", "c"], [3, 2, 1], "words", True)
    outputs = np.array([[1.0, 0.0], [0.0, 2.0], [-1.0, 1.0]], np.float32)
    recipe = Recipe("dbow", "softmax", 2, sample=0, epochs=2, alpha=0.1, min_alpha=0.02)
    wanted = np.zeros(2)
    for rate in (0.08, 0.04):  # at the middle of each epoch
        chances = np.exp(outputs @ wanted) / np.exp(outputs @ wanted).sum()
        wanted += rate * (np.array([2, 1, 0]) - 3 * chances) @ outputs
    found = Inference(recipe, lexicon, {"outputs": outputs}).vectors(["a b a"])
    np.testing.assert_allclose(found, [wanted], atol=1e-6)


def test_new_documents_land_among_those_of_their_topic(trained):
    known, inference = trained
    new = inference.vectors([text(row % 3, 40, 1000 + row) for row in range(30)])
    nearest = (unit(new) @ unit(known).T).argmax(axis=1)
    assert np.mean(nearest % 3 == np.arange(30) % 3) >= 0.9


def test_a_vector_depends_only_on_its_document(trained):
    _, inference = trained
    lengths = [1, 45, 700, 5000]
    ours = [text(0, length, 7) for length in lengths]
    others = [text(1, length, length) for length in range(2, 900, 17)]
    alone = np.concatenate([inference.vectors([one]) for one in ours])
    among = inference.vectors([*ours, *others, *ours])
    assert alone.any(axis=1).all()
    np.testing.assert_array_equal(among[:4], alone)
    np.testing.assert_array_equal(among[-4:], alone)


def test_the_end_of_a_very_long_document_counts(trained):
    known, inference = trained
    vector = inference.vectors([text(0, 10_001, 0) + " " + text(1, 20_000, 0)])
    assert (unit(vector) @ unit(known).T).argmax() % 3 == 1


def test_no_known_word_gives_zeros(trained):
    known, inference = trained
    assert known.any(axis=1).tolist() == [True] * 150 + [False]
    found = inference.vectors(["", "t0w1 t0w2", "unheard of!"])
    assert found.any(axis=1).tolist() == [False, True, False]
    assert inference.vectors([]).shape == (0, 8)
