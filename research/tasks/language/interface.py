"""What every language model offers, whether trained here or pretrained, and its --predict."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from wordlab.research.algorithms.sampling import Sampling
from wordlab.research.data.io.frames import as_texts, index_of
from wordlab.research.data.io.outputs import check_output, with_columns, write_table
from wordlab.research.data.io.tables import Table
from wordlab.research.errors import InputError
from wordlab.research.runs.config import Checked, Count, NonNegative, Seed
from wordlab.research.runs.requests import Request

_OF_A_TEXT = ["log_probability", "perplexity", "tokens", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Generation(Checked):
    temperature: NonNegative = 1.0
    """Lower is more predictable; 0 always takes the likeliest token."""
    top_k: Count | None = None
    """Draw only among this many likeliest tokens."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Draw only among the likeliest tokens that hold this much of the probability."""
    max_tokens: Annotated[int, Field(ge=1, le=100_000)] = 50
    """Stop here, if the model has not ended the text."""
    seed: Seed = 0
    """The same seed gives the same continuations."""

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.temperature, self.top_k, self.top_p).bounded()


@dataclass(frozen=True, kw_only=True)
class LanguageRequest(Generation, Request):
    text_column: str | None = None
    """In a table, the column of texts; by default the one that the run was trained on."""
    score: bool = False
    """Do not continue the texts, but write a table with their log-probability and perplexity."""
    surprisal: bool = False
    """Do not continue the texts, but write a table with a row for each token."""
    spelling: bool = True
    """Whether the score of an unknown word also counts its characters."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.score and self.surprisal:
            raise InputError("--score and --surprisal write different tables. Give one of them.")


class TextModel(ABC):
    """It continues texts, and scores them."""

    Request: type[LanguageRequest] = LanguageRequest
    _text_column = "text"

    @abstractmethod
    def _continue(self, texts: Sequence[str], how: Generation) -> list[str]: ...

    @abstractmethod
    def surprisal(self, texts: Iterable[str], spelling: bool = True) -> pd.DataFrame:
        """A row for each token and each text's end: `text`, `token`, `surprisal` and `unknown`."""

    def predict(self, texts: Iterable[str], **settings: Any) -> list[str]:
        """What follows each text. It takes temperature, top_k, top_p, max_tokens and seed."""
        try:
            how = Generation(**settings)
        except InputError as error:  # it begins with a flag, which here was an argument
            name, _, rule = str(error).removeprefix("--").partition(" ")
            raise InputError(f"{name.replace('-', '_')} {rule}") from None
        return self._continue(as_texts(texts), how)

    def score(self, texts: Iterable[str], spelling: bool = True) -> pd.DataFrame:
        """A row for each text: its `log_probability` and `perplexity`, how many `tokens` they
        count, the end included, and how many of those are `unknown`. An empty text has no score."""
        given = as_texts(texts)
        tokens = self.surprisal(given, spelling)
        total, count, unknown = (
            np.bincount(tokens["text"], weights, len(given))
            for weights in (tokens["surprisal"], None, tokens["unknown"])
        )
        total = np.where(count, total, np.nan)
        with np.errstate(over="ignore"):
            columns = -total, np.exp(total / count), count, unknown.astype(int)
        return pd.DataFrame(dict(zip(_OF_A_TEXT, columns, strict=True)), index_of(texts))

    def answer(self, request: LanguageRequest) -> None:
        column, flag = request.text_column or self._text_column, "--text-column"
        if request.score:
            table = request.rows([column], flag)
            score = partial(self.score, table.texts(column, flag), request.spelling)
            request.extend(table, _OF_A_TEXT, score)
        elif request.surprisal:
            check_output(output := Path(request.output))
            texts = request.rows([column], flag).texts(column, flag)
            tokens = self.surprisal(texts, request.spelling)
            rows = Table(request.input, ["row"], [[n + 1] for n in tokens.pop("text").tolist()])
            write_table(output, with_columns(rows, dict(tokens.items())))
        else:
            request.rewrite(column, flag, "continuation", partial(self._continue, how=request))
