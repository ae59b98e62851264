"""The tagger's settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field

from wordlab.research.errors import InputError
from wordlab.research.runs.config import (
    Count,
    NonNegative,
    OptimizerName,
    Positive,
    Share,
    SplitConfig,
    Texts,
    flag,
)
from wordlab.research.runs.labelled import HeldOut
from wordlab.research.tasks.embeddings.ngrams import SubwordVersion
from wordlab.research.tasks.tagging.corpus import TaggedCorpus, TaggedSource, split_corpus

_BILSTM_ONLY = (
    *("vectors", "max_vectors", "embedding_size", "hidden_size", "layers", "word_dropout"),
)


@dataclass(frozen=True, kw_only=True)
class TaggerConfig(SplitConfig):
    SOURCES: ClassVar[tuple[str, ...]] = (
        *("data", "validation_data", "test_data", "vectors", "encoder"),
    )
    WHEN_ABSENT: ClassVar[Mapping[str, Any]] = {"subword_version": 1}

    data: str = "bookings"
    """A CoNLL, CoNLL-U or JSON Lines file, or a table; a folder of train, dev and test files; or
    bookings, wnut17 or uner."""
    validation_data: str | None = None
    """A file of sentences to choose the best weights by."""
    test_data: str | None = None
    """A file of sentences to test on."""
    validation_share: HeldOut = 0.1
    """The share held out for validation, where the data has no such split."""
    test_share: HeldOut = 0.15
    """The share held out for the test, where the data has no such split."""
    tag_column: str | None = None
    """The tags' column, from 1; in CoNLL-U also a name such as xpos, or a key in MISC; in JSON a
    key. By default the entities, or else the parts of speech."""
    tag_names: Texts = ()
    """For tags that are numbers, their names from 0 up: O B-PER I-PER."""
    encoding: str | None = None
    """The files' text encoding; by default it is detected."""
    vectors: str | None = None
    """Word vectors for the BiLSTM: a word2vec run, or a word2vec or GloVe file."""
    max_vectors: Count = 100_000
    """Beside the training words' vectors, this many of the file's first are kept."""
    subword_version: SubwordVersion = 2
    """No flag. Version 1 gave n-grams to the word `</s>`."""
    encoder: str | None = None
    """Fine-tune this in place of the BiLSTM: a name on the Hugging Face hub, a folder, or a bert
    run."""
    embedding_size: Count = 48
    """The width of a word's learnt embedding. The features of its spelling are twice as wide."""
    hidden_size: Count = 64
    """Units in each direction of the LSTM."""
    layers: Count = 1
    """How many LSTM layers are stacked."""
    max_length: Annotated[int, Field(ge=16)] = 128
    """The tokens that are read at once. A longer text is read in overlapping windows."""
    epochs: Count = 15
    """Passes over the training set, 4 with --encoder; an epoch has at least 50 steps."""
    batch_tokens: Count = 512
    """Tokens in a step, with the padding."""
    learning_rate: Positive | None = None
    """The peak rate; by default 0.01, and for an encoder 3e-5 at width 768, or more if narrower."""
    optimizer: OptimizerName = "adamw"
    """One of optax's by name, such as adamw, lion, muon, adafactor or sgd."""
    weight_decay: NonNegative = 0.01
    """For an optimiser that has one."""
    dropout: Share = 0.3
    """The share of features dropped in training; 0.1 with --encoder."""
    word_dropout: NonNegative = 4.0
    """A word seen this many times is hidden in half of its training steps, a rarer one in more."""
    miss_cost: NonNegative = 2.0
    """Training's extra penalty for tagging an entity's word O. More raises recall, and lowers
    precision; 0 is the plain likelihood."""

    def tuned(self) -> Mapping[str, Any]:
        return {"epochs": 4, "dropout": 0.1} if self.encoder else {}

    def source(self) -> TaggedSource:
        names = self.tag_names
        if len(names) == 1:  # all of them in one string
            names = tuple(names[0].replace(",", " ").split())
        return TaggedSource(
            self.data, self.validation_data, self.test_data, self.tag_column, names,
            self.encoding, self.data_dir, self.reader_version,
        )  # fmt: skip

    def corpus(self) -> TaggedCorpus:
        if self.encoder and (unused := [x for x in _BILSTM_ONLY if x in self.chosen()]):
            raise InputError(f"{flag(unused[0])} is for the BiLSTM. Leave it out, or --encoder.")
        shares = self.validation_share, self.test_share
        return split_corpus(self.source().parts(), *shares, self.data_seed, self.split_version)
