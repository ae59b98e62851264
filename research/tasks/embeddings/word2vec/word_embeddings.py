"""A vocabulary with its vectors: what a word2vec run ends with, and what another starts from."""

import dataclasses
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wordlab.research.data.text.corpus import Lexicon
from wordlab.research.runs.run import Run
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.embeddings.config import LEXICON
from wordlab.research.tasks.embeddings.formats.fasttext import FastText, is_fasttext, read_fasttext
from wordlab.research.tasks.embeddings.formats.vectors import read_vectors, vectors_file
from wordlab.research.tasks.embeddings.ngrams import NGRAMS, NgramVectors, Vectors
from wordlab.research.tasks.embeddings.word2vec.config import Word2VecConfig
from wordlab.research.train.checkpoint import Checkpoints

log = logging.getLogger(__name__)

_ARRAYS = "embeddings.npz"


@dataclass(frozen=True)
class WordEmbeddings:
    lexicon: Lexicon
    vectors: Vectors
    outputs: Vectors | None = None
    """The words' output vectors, which only training needs. A Huffman tree has none for words."""
    ngrams: NgramVectors | None = None

    @classmethod
    def from_file(cls, source: str | Path, config: Word2VecConfig) -> "WordEmbeddings":
        """A word2vec, GloVe or fastText file. A word without a count is counted once."""
        if is_fasttext(path := vectors_file(source)):
            found = read_fasttext(path, subword_version=config.subword_version)
        else:
            words, vectors = read_vectors(path)
            found = FastText(words, [1] * len(words), vectors, None, None)
        lexicon = Lexicon(found.words, found.counts, config.tokenizer, config.lowercase)
        return cls(lexicon, found.vectors, found.outputs, found.ngrams)

    @classmethod
    def from_run(
        cls, stored: StoredRun[Word2VecConfig], for_training: bool = False
    ) -> "WordEmbeddings":
        """A run without n-grams or earlier vectors has all that it needs in its checkpoints."""
        lexicon = Lexicon(**stored.recall(LEXICON))
        if not (stored.config.subwords or stored.config.vectors):
            outputs = _last_outputs(stored) if for_training else None
            return cls(lexicon, stored.weights()["words"], outputs)
        arrays, ngrams = stored.arrays(_ARRAYS), None
        if "ngrams" in arrays:
            lengths = NGRAMS[stored.config.subword_version](*arrays["ngrams"].tolist())
            ngrams = NgramVectors(lengths, arrays["buckets"], arrays["bucket_vectors"])
        return cls(lexicon, arrays["vectors"], arrays.get("outputs"), ngrams)

    def keep(self, run: Run) -> None:
        run.keep_arrays(_ARRAYS, self.arrays())

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {"vectors": self.vectors}
        if self.outputs is not None:
            arrays["outputs"] = self.outputs
        if self.ngrams:
            arrays["ngrams"] = np.array(self.ngrams.ngrams)
            arrays["buckets"], arrays["bucket_vectors"] = self.ngrams.buckets, self.ngrams.vectors
        return arrays

    def of_words(self, words: Sequence[str]) -> Vectors:
        """For words in the lexicon's spelling. Unseen ones get their n-grams' mean, or zeros."""
        vectors = self._rows(self.vectors, words)
        unseen = [row for row, word in enumerate(words) if word and self.lexicon.id(word) is None]
        if self.ngrams:
            vectors[unseen] = self.ngrams.of_unseen([words[row] for row in unseen])
        return vectors

    def outputs_of(self, words: Sequence[str]) -> Vectors:
        if self.outputs is None:
            return np.zeros((len(words), self.vectors.shape[1]), np.float32)
        return self._rows(self.outputs, words)

    def _rows(self, table: Vectors, words: Sequence[str]) -> Vectors:
        ids = np.array([-1 if (i := self.lexicon.id(word)) is None else i for word in words], int)
        return np.where(ids[:, None] >= 0, table[ids], 0)

    def updated(self, newer: "WordEmbeddings") -> "WordEmbeddings":
        """These words in their order, then the new ones. Where both have a word, `newer` wins."""
        lexicon = extended(self.lexicon, newer.lexicon)
        rows = [lexicon.ids[word] for word in newer.lexicon.words]

        def merged(old: Vectors | None, new: Vectors) -> Vectors:
            table = np.zeros((len(lexicon.words), new.shape[1]), np.float32)
            table[: len(self.vectors)] = 0 if old is None else old
            table[rows] = new
            return table

        return WordEmbeddings(
            lexicon,
            merged(self.vectors, newer.vectors),
            None if newer.outputs is None else merged(self.outputs, newer.outputs),
            self.ngrams.updated(newer.ngrams) if self.ngrams and newer.ngrams else newer.ngrams,
        )


def extended(old: Lexicon, new: Lexicon) -> Lexicon:
    """The old words and then the new ones, with their counts added, under the new one's rules."""
    added = [word for word in new.words if word not in old.ids]
    counts = [*old.counts, *[0] * len(added)]
    lexicon = dataclasses.replace(new, words=[*old.words, *added], counts=counts)
    for word, count in zip(new.words, new.counts, strict=True):
        counts[lexicon.ids[word]] += count
    return lexicon


def _last_outputs(stored: StoredRun[Word2VecConfig]) -> Vectors | None:
    if stored.config.output_layer == "hierarchical":
        return None
    if not (last := Checkpoints(stored.folder).latest()):
        log.warning("%s has lost its checkpoints, so its output vectors are zeros.", stored.folder)
        return None
    return last.subtree("state")["params"]["outputs"][last.note.get("survivors", [0])[0]]
