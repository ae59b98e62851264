"""A pretrained encoder in use: vectors, masked words, and whatever its head was trained for."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int, PyTree

from wordlab.research.data.io.frames import as_texts, label_frame, score_frame
from wordlab.research.data.text.spans import tag_sentences
from wordlab.research.errors import InputError
from wordlab.research.files import user_path
from wordlab.research.models.encoders.bert import Bert
from wordlab.research.models.encoders.layout import require_fit
from wordlab.research.tasks.pretrained.checkpoints import Pretrained
from wordlab.research.tasks.pretrained.heads import Head
from wordlab.research.tasks.pretrained.inference import Filled, Reader, warn_of_cuts
from wordlab.research.tasks.pretrained.tag_schemes import span_finder
from wordlab.research.tasks.pretrained.tokenizers import Tokenized, WordPieces

log = logging.getLogger(__name__)

_CANDIDATES = 5
_USES = {
    "classes": "predicts classes, with predict",
    "labels": "predicts labels, with predict",
    "score": "gives a score, with score or predict",
    "tags": "tags words, with tag",
}


def load_checkpoint(name: str | os.PathLike[str]) -> "EncoderCheckpoint":
    """An encoder from the Hugging Face hub or from a folder, with its trained head.

    `NAME@REVISION` is a branch, a tag or a commit on the hub.
    """
    return EncoderCheckpoint(Pretrained.read(os.fspath(name), with_head=True))


class EncoderCheckpoint:
    """A pretrained encoder, with its tokeniser and any head."""

    def __init__(self, pretrained: Pretrained) -> None:
        self.pretrained, self._reader = pretrained, Reader(pretrained)
        head = pretrained.head
        self.classes: list[str] = list(head.labels) if head and head.kind != "score" else []
        """The names of the head's classes or tags."""

    def embed(
        self, texts: Iterable[str], prompt_name: str | None = None, *, int8: bool = False
    ) -> Float[np.ndarray, "texts size"]:
        """A vector for each text, pooled as the checkpoint declares, or else its tokens' mean.

        `prompt_name` puts one of the checkpoint's prompts, such as `query`, before each text, in
        place of its default one. An empty name puts none.
        `int8` takes the encoder's products in 8-bit integers.
        """
        prompt = self.pretrained.pooling.prompt(prompt_name)
        reader = self._int8_reader if int8 else self._reader
        vectors, cut = reader.embed(as_texts(texts), prompt)
        warn_of_cuts(cut, len(vectors), self._reader.longest_embedded)
        return vectors

    @cached_property
    def _int8_reader(self) -> Reader:
        return Reader(self.pretrained.in_int8())

    def _fill(self, texts: list[str], top: int) -> list[Filled]:
        return self._reader.fill(texts, top)

    def fill_mask(self, texts: Iterable[str], top: int = _CANDIDATES) -> pd.DataFrame:
        """The likeliest words for each [MASK], or for each of the checkpoint's own mask token.

        The columns are the `text`'s and the `mask`'s numbers from 0, `word` and `probability`.
        """
        if top < 1:
            raise InputError(f"top cannot be {top}. It should be at least 1.")
        rows = [
            (mask.text, mask.number, *pair)
            for mask in self._fill(as_texts(texts), top)
            for pair in zip(mask.words, mask.probabilities, strict=True)
        ]
        return pd.DataFrame(rows, columns=["text", "mask", "word", "probability"])

    def _head(self, *kinds: str) -> Head:
        if needs := self.pretrained.head_needs:
            raise InputError(
                f"This model's head is left out: wordlab does not run {needs}. Choose another"
                " checkpoint, or train a new head with --experiment bert or --experiment tagger."
            )
        if not (head := self.pretrained.head):
            raise InputError(
                "This model has no trained head for classes, a score or tags, so it can only embed"
                " and fill masks. Fine-tune it with --experiment bert or --experiment tagger. A"
                " tagger's export is its encoder alone, so to tag, open its run with wordlab.load."
            )
        if head.kind not in kinds:
            raise InputError(f"This model's head {_USES[head.kind]}.")
        return head

    @property
    def _longest_input(self) -> int:
        return self.max_length

    def _outputs(self, texts: Iterable[str], pairs: Iterable[str] | None) -> pd.DataFrame:
        """A column for each of the head's outputs. An empty text's row is NaN."""
        assert (head := self.pretrained.head)
        columns = _columns(texts, pairs)
        pieces, limit = self.pretrained.pieces, self._longest_input
        encoded, cut = pieces.encode(columns, limit)
        warn_of_cuts(cut, len(encoded), limit, "input")
        empty = [
            len(ids) == pieces.marks(len(columns)) or not "".join(row).strip()
            for ids, *row in zip(encoded, *columns, strict=True)
        ]
        return score_frame(self._reader.outputs(encoded), head.labels, empty, texts)

    def _gives_cosines(self, pairs: Iterable[str] | None) -> bool:
        return pairs is not None and self.pretrained.is_sentence_encoder

    def _cosines(self, texts: Iterable[str], pairs: Iterable[str] | None) -> pd.DataFrame:
        """NaN where either text is empty."""
        if pairs is None:
            raise InputError(
                "This run compares pairs: give predict(texts, pairs), or --pair-column. For"
                " vectors, use embed, or an --output that ends in .npy."
            )
        columns = _columns(texts, pairs)
        names = self.pretrained.pooling.pair_prompt_names or [None, None]
        (first, second), cut = self._reader.directions(columns, names)
        warn_of_cuts(cut, 2 * len(first), self._reader.longest_embedded, "input")
        empty = [not (one.strip() and other.strip()) for one, other in zip(*columns, strict=True)]
        cosines = (first * second).sum(axis=1, keepdims=True).clip(-1, 1)
        return score_frame(cosines, ["score"], empty, texts)

    def predict_proba(
        self, texts: Iterable[str], pairs: Iterable[str] | None = None
    ) -> pd.DataFrame:
        """A row for each text or pair, a column for each class. An empty text's row is NaN."""
        self._head("classes", "labels")
        return self._outputs(texts, pairs)

    def predict(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> pd.DataFrame:
        """`predicted_label` and `confidence` for each text or pair, or else its `score`."""
        if self._gives_cosines(pairs):
            return self._cosines(texts, pairs)
        kind = self._head("classes", "labels", "score").kind
        outputs = self._outputs(texts, pairs)
        if kind == "score":
            return outputs.set_axis(["score"], axis=1)
        return label_frame(outputs) if kind == "classes" else _several_labels(outputs)

    def score(
        self, texts: Iterable[str], pairs: Iterable[str] | None = None
    ) -> Float[np.ndarray, "texts"]:
        """The number that a cross-encoder gives each pair, or a regression each text or pair.

        A sentence encoder gives the cosine of each pair's vectors.
        """
        if self._gives_cosines(pairs):
            return self._cosines(texts, pairs).to_numpy(copy=True)[:, 0]
        self._head("score")
        return self._outputs(texts, pairs).to_numpy(copy=True)[:, 0]

    def tag(self, sentences: Iterable[str | Sequence[str]]) -> list[Any]:
        """Tags for each list of words. For each string, spans: `start`, `end`, `label`, `text`."""
        find = span_finder(self._head("tags").labels)
        return tag_sentences(sentences, self._reader.tags, find)

    @property
    def module(self) -> Bert:
        """The network, for `module.apply(variables, tokens, mask)`."""
        return self.pretrained.network

    @property
    def variables(self) -> dict[str, PyTree]:
        return {"params": self.pretrained.weights}

    @property
    def max_length(self) -> int:
        """The most tokens in a row, with the marks. A sentence encoder may embed fewer."""
        return self.pretrained.longest

    @property
    def fingerprint(self) -> str:
        """A hash of the weights, the tokeniser and the settings."""
        return self.pretrained.fingerprint

    def without_heads(self) -> "EncoderCheckpoint":
        """The encoder alone, to build a model on."""
        return EncoderCheckpoint(self.pretrained.without_heads())

    def tokenize(
        self,
        texts: Iterable[str],
        pairs: Iterable[str] | None = None,
        max_length: int | None = None,
    ) -> Tokenized:
        """`tokens`, `mask` and `segments`, for `module.apply(variables, *tokenized)` and for `fit`.

        Args:
            texts: A row is made of each, as it stands: without any prompt.
            pairs: A second text for each row.
            max_length: A longer row is cut, with a warning; by default the model's limit.
        """
        limits = self.max_length, self.pretrained.config.max_length
        return tokenized(self.pretrained.pieces, texts, pairs, max_length, *limits)

    def word_pieces(self, words: Iterable[str]) -> list[Int[np.ndarray, "pieces"]]:
        """The token ids of each word, as it is cut in running text. Each word has at least one."""
        return self.pretrained.pieces.word_pieces(as_texts(words))

    def with_marks(self, ids: Int[np.ndarray, "pieces"]) -> Int[np.ndarray, "pieces+2"]:
        """Token ids between the marks of a text's start and end, such as [CLS] and [SEP]."""
        return self.pretrained.pieces.marked(ids)[:, 0]

    def save(
        self, folder: str | os.PathLike[str], variables: dict[str, PyTree] | None = None
    ) -> None:
        """Write a folder for `load_checkpoint` and transformers, with any other `variables`."""
        weights = params_of(self.variables if variables is None else variables)
        require_fit(weights, self.module)
        save_in(folder, self.pretrained.with_weights(weights).export)


def params_of(variables: Any) -> PyTree:
    if not (isinstance(variables, Mapping) and isinstance(variables.get("params"), Mapping)):
        raise InputError("Expected were variables like checkpoint.variables: {'params': weights}.")
    return jax.device_get(dict(variables["params"]))


def save_in(folder: str | os.PathLike[str], export: Callable[[Path], None]) -> None:
    try:
        export(user_path(os.fspath(folder)))
    except (FileExistsError, NotADirectoryError) as error:
        raise InputError(f"A file is in the way of {folder}. Give another folder.") from error


def tokenized(
    pieces: WordPieces,
    texts: Iterable[str],
    pairs: Iterable[str] | None,
    max_length: int | None,
    default: int,
    most: int,
) -> Tokenized:
    """A checkpoint's `tokenize`, where `max_length` has that default, and may be up to `most`."""
    if isinstance(pairs, Integral):
        raise InputError(f"The second argument is pairs. Write max_length={pairs}.")
    columns, limit = _columns(texts, pairs), default if max_length is None else max_length
    least = pieces.marks(len(columns)) + len(columns)
    if not (isinstance(limit, Integral) and least <= limit <= most):
        raise InputError(f"max_length must be from {least} to {most}, not {max_length!r}.")
    rows, cut = pieces.encode(columns, limit)
    warn_of_cuts(cut, len(rows), limit)
    return pieces.padded(rows)


def _columns(texts: Iterable[str], pairs: Iterable[str] | None) -> list[list[str]]:
    columns = [as_texts(column) for column in (texts, pairs) if column is not None]
    if len(columns[0]) != len(columns[-1]):
        raise InputError(f"There are {len(columns[0])} texts, and {len(columns[1])} pairs.")
    return columns


def _several_labels(probabilities: pd.DataFrame) -> pd.DataFrame:
    """The labels above one half. The confidence is that of the least certain yes or no."""
    chosen = ["; ".join(probabilities.columns[row > 0.5]) for row in probabilities.to_numpy()]
    confidence = ((probabilities - 0.5).abs().min(axis=1) + 0.5).round(6)
    labels = pd.Series(chosen, probabilities.index, dtype=str).where(confidence.notna())
    return pd.DataFrame({"predicted_label": labels, "confidence": confidence})
