"""A trained translation model in use: raw text in, ordinary text out."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from jaxtyping import PyTree
from pydantic import Field

from wordlab.research.data.io.frames import as_texts
from wordlab.research.data.io.tables import is_table
from wordlab.research.data.text.subwords import Subwords
from wordlab.research.models.translator import Translator
from wordlab.research.runs.config import Checked, NonNegative
from wordlab.research.runs.requests import Request
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.translation.sentences import join_sentences, passages, split_sentences
from wordlab.research.tasks.translation.training import Search, translate

log = logging.getLogger(__name__)

SUBWORDS, LENGTHS, SENTENCES = "subwords.json", "lengths.json", "sentences.json"

Beams = Annotated[int, Field(ge=1, le=256)]


def _warn(rows: Iterable[int], unit: str, problem: str) -> None:
    if numbers := [str(row + 1) for row in sorted(set(rows))]:
        log.warning("%s: %s %s.", problem, unit + "s" * (len(numbers) > 1), ", ".join(numbers))


def translate_texts(
    network: Translator,
    weights: PyTree,
    subwords: Subwords,
    search: Search,
    texts: Sequence[str],
    unit: str,
    most_sentences: int | None = None,
) -> list[str]:
    """A line for each text. Warnings number the texts from 1, each as a `unit`."""
    runs = [(row, run) for row, text in enumerate(texts) for run in passages(text, most_sentences)]
    rows, most = [row for row, _ in runs], search.longest - 1
    encoded = list(zip(rows, subwords.encode([run for _, run in runs]), strict=True))
    parts = [
        (row, part) for row, ids in encoded if len(ids) > 1 for part in subwords.parts(ids, most)
    ]
    found = translate(network, weights, [part for _, part in parts], search)
    lines: list[list[str]] = [[] for _ in texts]
    unfinished = []
    for (row, source), target in zip(parts, found, strict=True):
        lines[row].append(subwords.decode(target))
        if len(target) == search.limit(len(source)):
            unfinished.append(row)

    long = (row for row, ids in encoded if len(ids) - 1 > most)
    strange = (row for row, ids in encoded if subwords.unknown in ids)
    _warn(long, unit, f"Longer than the limit of {most} subwords, so translated in parts")
    _warn(unfinished, unit, "The translation reached its length limit, and may be unfinished")
    _warn(strange, unit, "Characters that training never saw were read as unknown")
    return list(map(join_sentences if most_sentences else " ".join, lines))


@dataclass(frozen=True, kw_only=True)
class _Decoding(Checked):
    beam_size: Beams | None = None
    """1 is greedy; by default the run's own."""
    length_penalty: NonNegative | None = None
    """Higher favours longer translations; by default the run's own."""


@dataclass(frozen=True, kw_only=True)
class TranslationRequest(_Decoding, Request):
    source_column: str | None = None
    """In a table, the column to translate; by default the one that the run was trained on."""


class TranslationModel:
    """A trained translator, as `load` gives it."""

    Request = TranslationRequest

    def __init__(self, stored: StoredRun) -> None:
        self._config: Any = stored.config
        self._subwords = Subwords(**stored.recall(SUBWORDS))
        self._search: Search = self._config.search(**stored.recall(LENGTHS))
        self._most_sentences = stored.recall(SENTENCES) if self._config.split_sentences else None
        self._network, self._weights = self._config.network(self._subwords), stored.weights()

    def predict(
        self,
        texts: Iterable[str],
        beam_size: int | None = None,
        length_penalty: float | None = None,
    ) -> list[str]:
        """A translation of each text, in order. That of an empty text is empty."""
        decoding = _Decoding(beam_size=beam_size, length_penalty=length_penalty)
        return self._translate(as_texts(texts), decoding, "text")

    def _translate(self, texts: Sequence[str], decoding: _Decoding, unit: str) -> list[str]:
        given: dict[str, Any] = {
            "beams": decoding.beam_size,
            "length_penalty": decoding.length_penalty,
        }
        search = self._search._replace(**{k: v for k, v in given.items() if v is not None})
        if not self._most_sentences:
            several = (row for row, text in enumerate(texts) if len(split_sentences(text)) > 1)
            problem = "This run reads several sentences as one, and may lose some. Give each a line"
            _warn(several, unit, problem)
        model = self._network, self._weights, self._subwords
        return translate_texts(*model, search, texts, unit, self._most_sentences)

    def answer(self, request: TranslationRequest) -> None:
        column = request.source_column or self._config.columns()[0]
        unit = "row" if is_table(Path(request.input)) else "line"
        translate = partial(self._translate, decoding=request, unit=unit)
        request.rewrite(column, "--source-column", "translation", translate)
