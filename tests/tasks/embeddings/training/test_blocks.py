from collections import Counter

import numpy as np
import pytest
from gensim.models import Word2Vec

from wordlab.research.data.text.corpus import Corpus
from wordlab.research.tasks.embeddings.training import blocks as module
from wordlab.research.tasks.embeddings.training.blocks import (
    BlockShape,
    BlockStream,
    draw_noise,
    keep_probabilities,
    noise_cdf,
)

SHAPE = BlockShape(blocks=4, targets=8, window=2, noise=3)


@pytest.fixture(autouse=True)
def _small_shards(monkeypatch):
    monkeypatch.setattr(module, "_PIECE", 50)
    monkeypatch.setattr(module, "_PIECES_IN_SHARD", 3)


def numbered(lengths):
    """Every word occurs once, and its id is its place in the corpus."""
    numbers = iter(range(10**5, 10**6))
    return Corpus((" ".join(str(next(numbers)) for _ in range(n)) for n in lengths), min_count=1)


def epoch(stream, seed=0, number=0):
    steps = [stream.at(seed, number * stream.steps + step) for step in range(stream.steps)]
    return [np.concatenate(part) for part in zip(*steps, strict=True)]


@pytest.mark.parametrize("window", [0, 2])
def test_every_word_is_a_target_once_an_epoch_however_long_its_document(window):
    lengths = [3, 0, 700, 1, 49, 20, 20, 20]
    words, documents, _ = epoch(BlockStream(numbered(lengths), SHAPE._replace(window=window), 0, 1))
    words, documents = (part[:, window : window + 8] for part in (words, documents))
    order = np.argsort(words[documents >= 0])
    assert words[documents >= 0][order].tolist() == list(range(sum(lengths)))
    assert documents[documents >= 0][order].tolist() == np.repeat(range(8), lengths).tolist()


@pytest.mark.parametrize("lengths, cuts", [([3, 1, 49, 20, 20, 20, 7, 30], 0), ([600], 11)])
def test_neighbours_in_a_block_are_neighbours_in_the_text(lengths, cuts):
    words, documents, _ = epoch(BlockStream(numbered(lengths), SHAPE, 0, 1))
    for distance in (1, 2):
        own, other = slice(2, 10), slice(2 + distance, 10 + distance)
        together = (documents[:, own] == documents[:, other]) & (documents[:, own] >= 0)
        assert ((words[:, other] - words[:, own])[together] == distance).all()
        assert together.sum() == sum(max(n - distance, 0) for n in lengths) - cuts * distance


def test_a_batch_depends_only_on_the_seed_and_the_step():
    corpus = numbered([30] * 20)
    stream = BlockStream(corpus, SHAPE, 1e-4, 0.75)
    forwards = [stream.at(seed, step) for seed in (0, 1) for step in range(2 * stream.steps)]
    fresh = BlockStream(corpus, SHAPE, 1e-4, 0.75)
    for step in reversed(range(2 * stream.steps)):
        for seed in (0, 1):
            np.testing.assert_equal(fresh.at(seed, step), forwards[seed * 2 * stream.steps + step])
    firsts = [epoch(stream, *which)[0].tobytes() for which in [(0, 0), (0, 1), (1, 0)]]
    assert len(set(firsts)) == 3


@pytest.mark.parametrize("sample", [0, 1e-3, 0.05, 20])
def test_subsampling_and_noise_follow_gensim(sample):
    counts = np.array([5000, 900, 100, 30, 5])
    model = Word2Vec(sample=sample, ns_exponent=0.5)
    model.build_vocab_from_freq(dict(zip("abcde", counts.tolist(), strict=True)))
    theirs = [model.wv.get_vecattr(word, "sample_int") / 2**32 for word in "abcde"]
    np.testing.assert_allclose(keep_probabilities(counts, sample), theirs, atol=1e-6)
    drawn = draw_noise(noise_cdf(counts, 0.5), (100, 100), np.random.default_rng(0))
    shares = np.bincount(drawn.ravel()).cumsum() / drawn.size
    np.testing.assert_allclose(shares, model.cum_table / 2**31, atol=1e-3)


def test_words_are_kept_as_often_as_their_chances_say():
    corpus = Corpus(["a a a a a a b b b c"] * 100)
    stream = BlockStream(corpus, SHAPE, 0.03, 0.75)
    kept = Counter()
    for number in range(20):
        words, documents, _ = (part[:, 2:-2] for part in epoch(stream, number=number))
        kept.update(words[documents >= 0].tolist())
    counts = np.array(corpus.lexicon.counts)
    expected = 20 * counts * keep_probabilities(counts, 0.03)
    np.testing.assert_allclose([kept[word] for word in range(3)], expected, rtol=0.04)
