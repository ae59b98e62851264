"""Using a BERT, from a run or from a checkpoint: classes, sentence vectors and masked words."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import Float

from wordlab.research.data.io.frames import as_texts, label_frame, score_frame
from wordlab.research.data.io.outputs import check_output, with_columns, write_table
from wordlab.research.errors import InputError
from wordlab.research.files import replacing
from wordlab.research.runs.requests import TextRequest
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.pretrained.checkpoints import Pretrained
from wordlab.research.tasks.pretrained.inference import Filled, Reader, warn_of_cuts

log = logging.getLogger(__name__)

PRETRAINING, FINE_TUNING = "pretraining", "fine_tuning"
DESCRIPTION = "bert.json"

_CANDIDATES = 5


class Encoder:
    """A BERT, as `load_checkpoint` gives it."""

    def __init__(self, bert: Pretrained) -> None:
        self._reader = Reader(bert)

    def embed(self, texts: Iterable[str]) -> Float[np.ndarray, "texts size"]:
        """A vector for each text, pooled as the checkpoint declares, or else its tokens' mean."""
        vectors, cut = self._reader.embed(as_texts(texts))
        warn_of_cuts(cut, len(vectors), self._reader.longest_embedded)
        return vectors

    def _fill(self, texts: list[str], top: int) -> list[Filled]:
        return self._reader.fill(texts, top)

    def fill_mask(self, texts: Iterable[str], top: int = _CANDIDATES) -> pd.DataFrame:
        """The likeliest words for each [MASK]: the `text`'s and `mask`'s numbers from 0, then
        `word` and `probability`."""
        if top < 1:
            raise InputError(f"top cannot be {top}. It should be at least 1.")
        filled = self._fill(as_texts(texts), top)
        rows = [
            (mask.text, mask.number, *pair)
            for mask in filled
            for pair in zip(mask.words, mask.chances, strict=True)
        ]
        return pd.DataFrame(rows, columns=["text", "mask", "word", "probability"])


@dataclass(frozen=True, kw_only=True)
class BertRequest(TextRequest):
    task: Literal["classify", "embed", "fill_mask"] | None = None
    """By default, an --output of .npy embeds, a classifier classifies, and any other fills."""
    pair_column: str | None = None
    """The column of the second texts; by default the one that the run was trained on."""


class Model(Encoder):
    """A BERT run, as `load` gives it."""

    Request = BertRequest

    def __init__(self, stored: StoredRun) -> None:
        self._stored, self._config = stored, stored.config
        described = stored.recall(DESCRIPTION)
        self.classes: list[str] = described["classes"]
        weights = stored.weights(FINE_TUNING if self.classes else PRETRAINING)
        super().__init__(Pretrained.restore(described, weights))
        self._masked = None if self.classes and self._config.pretrains else self._reader

    def _fill(self, texts: list[str], top: int) -> list[Filled]:
        """A classifier has no head for words, but the stage before it has."""
        if self._masked is None:
            described = {**self._stored.recall(DESCRIPTION), "classes": []}
            self._masked = Reader(Pretrained.restore(described, self._stored.weights(PRETRAINING)))
        return self._masked.fill(texts, top)

    def predict_proba(
        self, texts: Iterable[str], pairs: Iterable[str] | None = None
    ) -> pd.DataFrame:
        """A row for each text, a column for each class. An empty text's row is NaN."""
        if not self.classes:
            raise InputError("This run was not fine-tuned, so it can only embed and fill masks.")
        if (pairs is None) == bool(self._config.pair_column):
            wanted = "pairs: give predict(texts, pairs)" if pairs is None else "single texts"
            raise InputError(f"This run was trained on {wanted}.")
        columns = [as_texts(column) for column in (texts, pairs) if column is not None]
        if len(columns[0]) != len(columns[-1]):
            raise InputError(f"There are {len(columns[0])} texts, and {len(columns[1])} pairs.")
        bert = self._reader.bert
        limit = self._config.longest(bert)
        encoded, cut = bert.pieces.encode(columns, limit)
        warn_of_cuts(cut, len(encoded), limit, "input")
        empty = [len(text) == bert.pieces.marks(len(columns)) for text in encoded]
        return score_frame(self._reader.probabilities(encoded), self.classes, empty, texts)

    def predict(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> pd.DataFrame:
        """`predicted_label` and `confidence` for each text or pair, in order."""
        return label_frame(self.predict_proba(texts, pairs))

    def answer(self, request: BertRequest) -> None:
        output = Path(request.output)
        as_array = output.suffix.lower() == ".npy"
        task = request.task or (
            "embed" if as_array else "classify" if self.classes else "fill_mask"
        )
        if task != "embed":
            check_output(output)
        elif not as_array:
            raise InputError(f"Vectors are written as an array, so {output} should end in .npy.")
        table, texts = request.read(self._config)
        if task == "embed":
            with replacing(output) as scratch, scratch.open("wb") as file:
                np.save(file, self.embed(texts))
            return
        if task == "classify":
            column = request.pair_column or self._config.pair_column
            added = self.predict(texts, table.texts(column, "--pair-column") if column else None)
        else:
            added = self._filled(texts)
        write_table(output, with_columns(table, dict(added.items())))

    def _filled(self, texts: list[str]) -> pd.DataFrame:
        masks = defaultdict(list)
        for mask in self._fill(texts, _CANDIDATES):
            masks[mask.text].append(mask)
        if not masks:
            raise InputError("No text has a [MASK] to fill. For vectors, end --output in .npy.")
        if len(masks) < len(texts):
            log.warning("%d text(s) have no [MASK].", len(texts) - len(masks))
        rows = []
        for row, text in enumerate(texts):
            for mask in masks[row]:
                text = text.replace("[MASK]", mask.words[0].removeprefix("##"), 1)
            listed = (map("{} {:.3f}".format, mask.words, mask.chances) for mask in masks[row])
            rows.append((text, " | ".join(map(", ".join, listed))))
        return pd.DataFrame(rows, columns=["filled", "candidates"])
