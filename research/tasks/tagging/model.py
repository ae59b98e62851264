"""A trained tagger: what its run folder holds, and how it tags."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from jaxtyping import PyTree

from wordlab.research.data.io.hub import EXPORT
from wordlab.research.data.text.spans import tag_sentences, word_offsets
from wordlab.research.runs.run import Run
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.pretrained.encoder import load_checkpoint
from wordlab.research.tasks.pretrained.tag_request import TagRequest
from wordlab.research.tasks.tagging.config import TaggerConfig
from wordlab.research.tasks.tagging.corpus import TaggedCorpus
from wordlab.research.tasks.tagging.inputs import PieceReader, SentenceReader, WordReader
from wordlab.research.tasks.tagging.lexicon import TaggerLexicon
from wordlab.research.tasks.tagging.network import BiLSTM, Tagger
from wordlab.research.tasks.tagging.schemes import TagSet, read_tags, write_tags
from wordlab.research.tasks.tagging.training import find_entities

_DESCRIPTION, _VECTORS = "tagger.json", "word_vectors.npz"


def build_network(config: TaggerConfig, reader: SentenceReader, tag_set: TagSet) -> Tagger:
    if isinstance(reader, PieceReader):
        return Tagger(reader.checkpoint.module, tag_set)
    known = reader.lexicon.words, reader.lexicon.shapes, reader.lexicon.affixes
    words, shapes, affixes = map(len, known)
    sizes = config.embedding_size, config.hidden_size, config.layers
    return Tagger(BiLSTM(words, shapes, affixes, *sizes), tag_set)


def store(run: Run, corpus: TaggedCorpus, reader: SentenceReader, params: PyTree) -> None:
    """Write what `TaggerModel` needs beside the checkpoints."""
    description = {
        "scheme": corpus.tag_set.scheme,
        "types": corpus.tag_set.types,
        "counts": Counter(word for sentence in corpus.train for word in sentence.words),
        "with_vectors": reader.lexicon.with_vectors if isinstance(reader, WordReader) else [],
    }
    run.remember(_DESCRIPTION, lambda: description)
    if isinstance(reader, PieceReader):
        reader.checkpoint.save(run.folder / EXPORT, {"params": params["encoder"]})
    elif reader.vectors is not None:
        run.keep_arrays(_VECTORS, {"vectors": reader.vectors})


class TaggerModel:
    """A trained tagger, as `load` gives it."""

    Request = TagRequest

    def __init__(self, stored: StoredRun[TaggerConfig]) -> None:
        config, saved = stored.config, stored.recall(_DESCRIPTION)
        self._known = saved["counts"]
        self._reader: SentenceReader
        if config.encoder:
            checkpoint = load_checkpoint(stored.folder / EXPORT).without_heads()
            self._reader = PieceReader(checkpoint, config.max_length)
        else:
            vectors = stored.arrays(_VECTORS)["vectors"] if config.vectors else None
            lexicon = TaggerLexicon(saved["counts"], saved["with_vectors"])
            self._reader = WordReader(lexicon, config.max_length, vectors)
        self._scheme: str = saved["scheme"]
        self.classes: list[str] = saved["types"]
        """The types of entity."""
        self.module = build_network(config, self._reader, TagSet(self._scheme, tuple(self.classes)))
        self.variables = {"params": stored.weights()}

    def _tags(self, sentences: list[list[str]]) -> list[list[str]]:
        found = find_entities(self.module, self.variables["params"], self._reader, sentences)
        return [
            write_tags(entities, len(words), self._scheme)
            for entities, words in zip(found, sentences, strict=True)
        ]

    def tag(self, sentences: Iterable[str | Sequence[str]]) -> list[Any]:
        """For each list of words, its tags, in the scheme of the training data. For each string,
        its spans: `start`, `end`, `label` and `text`."""
        find = partial(read_tags, scheme=self._scheme)
        split = partial(word_offsets, known=self._known)
        return tag_sentences(sentences, self._tags, find, split)

    predict = tag

    def answer(self, request: TagRequest) -> None:
        request.write(self.tag)
