import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors

from wordlab.research.errors import InputError
from wordlab.research.tasks.embeddings.formats.vectors import read_vectors, write_vectors

WORDS = ["the", "Paris", "東京", "café", "paris", "Rome", "42"]
VECTORS = np.random.default_rng(0).normal(size=(len(WORDS), 5)).astype(np.float32)


def saved_by_gensim(name, **options):
    keyed = KeyedVectors(5)
    keyed.add_vectors(WORDS, VECTORS)
    for rank, word in enumerate(WORDS):
        keyed.set_vecattr(word, "count", 100 - rank)
    keyed.save_word2vec_format(name, **options)
    return Path(name)


def test_gensim_reads_awkward_words_back_whole():
    words = ["new york", "東京", "new_york", "a\nb", "100%"]
    write_vectors(Path("v.txt"), words, VECTORS[:5])
    keyed = KeyedVectors.load_word2vec_format("v.txt")
    assert keyed.index_to_key == ["new_york_", "東京", "new_york", "a_b", "100%"]
    np.testing.assert_allclose(keyed.vectors, VECTORS[:5], rtol=1e-5)


@pytest.mark.parametrize(
    "name, options",
    [
        ("v.txt", {}),
        ("v.txt.gz", {}),
        ("glove.txt", {"write_header": False}),
        ("v.bin", {"binary": True}),
        ("v.bin.gz", {"binary": True}),
    ],
)
def test_reads_what_gensim_writes(name, options):
    words, vectors = read_vectors(saved_by_gensim(name, **options))
    assert words == WORDS
    np.testing.assert_array_equal(vectors, VECTORS)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", " \r\n").encode("utf-8-sig"),
        lambda text: text.replace(" ", "\t").encode("utf-16"),
        lambda text: ("\n" + text.replace(" ", "  ") + "\n\n").encode(),
    ],
)
def test_reads_a_file_that_an_editor_saved_again(resave):
    path = saved_by_gensim("v.txt")
    path.write_bytes(resave(path.read_text("utf-8")))
    words, vectors = read_vectors(path)
    assert words == WORDS
    np.testing.assert_array_equal(vectors, VECTORS)


def test_keeps_wanted_words_and_prefers_their_own_spelling():
    Path("run").mkdir()
    saved_by_gensim("run/vectors.txt")
    words, vectors = read_vectors("run", ["rome", "paris", "zzz"], str.lower)
    assert words == ["paris", "rome"]
    np.testing.assert_array_equal(vectors, VECTORS[[4, 5]])
    assert read_vectors("run", ["zzz"]).vectors.shape == (0, 5)


def test_a_glove_word_may_hold_spaces():
    Path("glove.txt").write_text("a 1 2\n. . . 3 4\n. 5 6\n")
    words, vectors = read_vectors("glove.txt")
    assert dict(zip(words, vectors.tolist(), strict=True)) == {
        "a": [1, 2],
        ". . .": [3, 4],
        ".": [5, 6],
    }


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "holds no vectors"),
        (b"3 2\na 1 2\nb 3 4\n", "promises 3 vectors .* holds 2"),
        (b"a 1 2\nb 3", "line 2: 1 values"),
        (b"a 1 2\nb 3 4 5\n", "line 2: 3 values"),
        (b"a 1 nan\n", "'a' is not all finite"),
        (b"this is a corpus\n", "'this' is not all finite"),
        (b"2 2\na " + bytes(8) + b"b " + bytes(5), "promises 2 vectors .* holds 1"),
        (pickle.dumps({"a": [1.0]}), "pickle"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(content, message):
    Path("v.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_vectors("v.txt", ["a"])


def test_other_sources_are_refused():
    Path("cut.gz").write_bytes(gzip.compress(b"a 1 2\n" * 9)[:-9])
    for source, message in [
        ("cut.gz", "not a whole gzip"),
        (".", "no vectors.txt"),
        ("http://127.0.0.1/v.txt", "Download the file"),
    ]:
        with pytest.raises(InputError, match=message):
            read_vectors(source)


def test_a_word_cut_inside_a_character_is_counted_and_garbles_no_other(cases, caplog):
    assert read_vectors(cases / "files/cut_word.vec").words == ["café", "über"]
    Path("v.bin").write_bytes(b"2 1\nab\xc3 " + bytes(4) + "é ".encode() + bytes(4))
    assert read_vectors("v.bin").words == ["é"]
    assert caplog.text.count("1 word(s) with a broken character") == 2
