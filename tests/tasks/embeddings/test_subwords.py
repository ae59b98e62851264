import gzip
import struct
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gensim.models.fasttext import ft_ngram_hashes, load_facebook_vectors
from gensim.test.utils import datapath

from wordlab.research.errors import InputError
from wordlab.research.tasks.embeddings.formats.fasttext import read_fasttext
from wordlab.research.tasks.embeddings.formats.vectors import read_vectors
from wordlab.research.tasks.embeddings.ngrams import Ngrams, NgramVectors
from wordlab.research.tasks.embeddings.training.subword_rows import SubwordTable

ODD = ["a", "", "aaaaaaaa", "naïve", "東京", "🙂x", "преступление", "<b>", "x" * 90 + "y"]
WORDS = [*filter(None, ODD), *(f"w{n * n}ing" for n in range(90))]
NGRAMS = Ngrams(3, 6, 5000)


@pytest.mark.parametrize("ngrams", [Ngrams(), Ngrams(1, 2, 7), Ngrams(0, 4, 1000)])
def test_the_hashes_are_gensims(ngrams):
    counts = ngrams.counts(ODD)
    for row, word in enumerate(ODD):
        found = counts[[row]]
        buckets = np.repeat(found.indices, found.data.astype(int))
        assert sorted(buckets) == sorted(ft_ngram_hashes(word, *ngrams))


def test_shared_rows_move_as_a_row_for_each_word_and_bucket_would():
    rng, table = np.random.default_rng(0), SubwordTable(NGRAMS, WORDS)
    parts = [
        [i, *(len(WORDS) + h for h in ft_ngram_hashes(w, *NGRAMS))] for i, w in enumerate(WORDS)
    ]
    assert len(table) < len(set().union(*parts)) / 2
    plain = rng.normal(size=(len(WORDS) + NGRAMS.bucket, 3)).astype(np.float32)
    ngrams = NgramVectors(NGRAMS, np.arange(NGRAMS.bucket), plain[len(WORDS) :].copy())
    packed = table.packed(ngrams.of_known(WORDS, plain[: len(WORDS)]), ngrams)
    words = rng.permutation(np.arange(210) % len(WORDS)).reshape(3, 70)  # two tiles of words
    gradients = rng.normal(size=(3, 70, 3)).astype(np.float32)

    @jax.jit
    def both(rows):
        return rows.sums(jnp.array(packed), words), rows.descend(
            jnp.array(packed), words, gradients, 1e-3
        )

    sums, moved = both(table.rows(np.ones(len(WORDS))))
    np.testing.assert_allclose(sums, np.array([plain[p].sum(0) for p in parts])[words], atol=1e-3)
    for word, gradient in zip(words.ravel(), gradients.reshape(-1, 3), strict=True):
        np.subtract.at(plain, parts[word], 1e-3 * gradient)
    vectors, found = table.unpacked(np.asarray(moved), (packed, ngrams))
    np.testing.assert_allclose(vectors, [plain[p].mean(0) for p in parts], atol=2e-5)
    np.testing.assert_allclose(found.vectors, plain[len(WORDS) + found.buckets], atol=2e-5)


def test_words_that_share_most_of_their_parts_do_not_overshoot_together():
    words = [f"catalogue_item_{n}" for n in range(500)]
    table = SubwordTable(NGRAMS, words)
    descend = jax.jit(table.rows(np.ones(500)).descend)
    moved = descend(jnp.zeros((len(table), 1)), jnp.arange(500), -jnp.ones((500, 1)), 0.1)
    vectors, _ = table.unpacked(np.asarray(moved))
    assert 0.8 < vectors.min() < vectors.max() < 1.2  # unchecked, each would move by about 40


@pytest.mark.parametrize(
    "name", ["crime-and-punishment.bin", "lee_fasttext_new.bin", "non_ascii_fasttext.bin"]
)
def test_fasttexts_own_files_are_read_as_gensim_reads_them(name, tmp_path):
    theirs, ours = load_facebook_vectors(datapath(name)), read_fasttext(Path(datapath(name)))
    assert ours.words == theirs.index_to_key and ours.outputs.shape == ours.vectors.shape
    end = np.flatnonzero(np.array(ours.words) == "</s>")  # gensim gives it n-grams
    np.testing.assert_allclose(*(np.delete(x.vectors, end, 0) for x in (ours, theirs)), atol=1e-6)
    older = read_fasttext(Path(datapath(name)), subword_version=1)
    np.testing.assert_allclose(older.vectors, theirs.vectors, atol=1e-6)
    theirs.vectors[end] = ours.vectors[end]

    (packed := tmp_path / "model.bin.gz").write_bytes(
        gzip.compress(Path(datapath(name)).read_bytes())
    )
    wanted = [ours.words[40], "преступлениями", "naïvely"]
    words, vectors = read_vectors(packed, wanted, first=2)
    assert set(words) == {*ours.words[:2], *wanted}
    np.testing.assert_allclose(vectors, theirs[words], atol=1e-6)


def test_the_end_of_a_line_has_no_ngrams_as_in_the_vectors_that_fasttext_wrote():
    assert Ngrams().counts(["<s>", "</s>", "</s>a"]).sum(axis=1).tolist() == [6, 0, 14]
    ours, theirs = (read_vectors(datapath(f"crime-and-punishment.{x}")) for x in ("bin", "vec"))
    assert "</s>" in ours.words and ours.words == theirs.words
    np.testing.assert_allclose(ours.vectors, theirs.vectors, atol=1e-4)


def test_a_classifiers_words_are_read_without_its_labels():
    found = read_fasttext(Path(datapath("pang_lee_polarity_fasttext.bin")))
    assert "movie" in found.words and not any("__label__" in word for word in found.words)
    assert found.outputs is None and len(found.vectors) == len(found.words)


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda x: x[:40], "ends too soon"),
        (lambda x: x[:-4], "ends too soon"),
        (lambda x: x[:4] + struct.pack("<i", 13) + x[8:], "version 13"),
        (lambda x: x[:8] + struct.pack("<i", -5) + x[12:], "header is damaged"),
        (lambda x: x[:8] + struct.pack("<i", 77) + x[12:], "does not fit"),
        (lambda x: x[:84] + struct.pack("<q", 9) + x[92:], "quantised"),
        (lambda x: x[:-4] + struct.pack("<f", np.nan), "NaN"),
    ],
)
def test_a_damaged_model_is_refused(change, message, tmp_path):
    (path := tmp_path / "model.bin").write_bytes(
        change(Path(datapath("toy-model.bin")).read_bytes())
    )
    with pytest.raises(InputError, match=message):
        read_vectors(path)
