import tracemalloc

import numpy as np
import pytest
from gensim.models.phrases import Phrases

from wordlab.research.data.text import corpus as module
from wordlab.research.data.text import phrases
from wordlab.research.data.text.corpus import Corpus
from wordlab.research.data.text.phrases import PhraseSettings

UNITS = ["new york", "new york times", "ha ha ha", "san josé", "new", *map(str, range(60))]


def texts(count, seed=0):
    rng = np.random.default_rng(seed)
    return (" ".join(UNITS[i] for i in rng.integers(len(UNITS), size=30)) for _ in range(count))


def documents(corpus):
    words, numbers = corpus.read(0, len(corpus)).T
    return [[corpus.lexicon.words[w] for w in words[numbers == n]] for n in range(corpus.documents)]


@pytest.mark.parametrize("passes, at_once, bits", [(1, 1000, 16), (2, 7, 4)])
def test_training_and_prediction_join_what_gensim_joins(monkeypatch, passes, at_once, bits):
    monkeypatch.setattr(module, "_PAIRS_AT_ONCE", at_once)
    monkeypatch.setattr(phrases, "_SKETCH_BITS", bits)  # even a full table must change nothing
    corpus = Corpus(texts(60), 1, phrasing=PhraseSettings(passes, 0.4, 4))
    wanted = [text.split() for text in texts(60)]
    for _ in range(passes):
        found = Phrases(wanted, min_count=4, threshold=0.4, scoring="npmi")
        wanted = [found[tokens] for tokens in wanted]
    assert documents(corpus) == wanted == [list(corpus.lexicon.tokens(t)) for t in texts(60)]
    assert {"san josé", "ha ha"} <= set(corpus.lexicon.phrases[0])
    assert ("new_york_times" in corpus.lexicon.words) == (passes == 2)
    encoded = corpus.lexicon.encode(next(texts(1)))
    assert [corpus.lexicon.words[i] for i in encoded] == wanted[0]


def test_no_phrase_crosses_punctuation_or_the_end_of_a_document():
    given = ["New York, 東京"] * 9 + ["new. York", "new", "york"]
    corpus = Corpus(given, 1, phrasing=PhraseSettings())
    assert corpus.lexicon.phrases == [["new york", "東 京"]]
    assert documents(corpus)[-4:] == [["new_york", "東_京"], ["new", "york"], ["new"], ["york"]]
    assert [corpus.lexicon.spelt(x) for x in ("New  York", "東京")] == ["new_york", "東_京"]


def test_earlier_words_and_phrases_hold_however_rare_they_now_are():
    earlier = Corpus(["new york, rare"] * 5, phrasing=PhraseSettings()).lexicon
    given = ["new york", "rare, novel"] + ["san josé, x"] * 5
    assert documents(Corpus(given, earlier=earlier))[:3] == [
        ["new_york"],
        ["rare"],
        ["san", "josé", "x"],
    ]
    both = Corpus(given, phrasing=PhraseSettings(), earlier=earlier)
    assert both.lexicon.phrases == [["new york", "san josé"]]


def test_memory_does_not_follow_the_number_of_distinct_pairs(monkeypatch):
    monkeypatch.setattr(module, "_AT_ONCE", 4096)
    monkeypatch.setattr(module, "_PAIRS_AT_ONCE", 2048)
    monkeypatch.setattr(phrases, "_SKETCH_BITS", 14)
    rng, peaks = np.random.default_rng(0), []
    for count in (50, 500):
        lines = (" ".join(map(str, rng.integers(400, size=200))) + " a b" for _ in range(count))
        tracemalloc.start()
        assert "a_b" in Corpus(lines, phrasing=PhraseSettings()).lexicon.words
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
