"""A trained language model, as `load` gives it, and the flags of --predict."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import pandas as pd
from pydantic import Field

from wordlab.research.algorithms.attention_weights import END_TOKEN, AttentionWeights
from wordlab.research.algorithms.sampling import Sampling
from wordlab.research.data.io.frames import as_texts, index_of
from wordlab.research.data.io.outputs import check_output, with_columns, write_table
from wordlab.research.data.io.tables import Table
from wordlab.research.data.text.vocabulary import UNKNOWN, UNKNOWN_WORD, Vocabulary
from wordlab.research.errors import InputError
from wordlab.research.runs.config import Checked, Count, NonNegative, Seed
from wordlab.research.runs.requests import Request
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.language.config import LanguageModelConfig
from wordlab.research.tasks.language.networks import CausalTransformer, LanguageModel
from wordlab.research.tasks.language.scoring import CharacterModel, self_attention, surprisals
from wordlab.research.tasks.language.stages import WORDS
from wordlab.research.tasks.language.training import continuations

log = logging.getLogger(__name__)

_OF_A_TEXT = ["log_probability", "perplexity", "tokens", "unknown"]
_WORDS_NAMED = 8


@dataclass(frozen=True, kw_only=True)
class _Generation(Checked):
    temperature: NonNegative = 1.0
    """Lower is more predictable; 0 always takes the likeliest word."""
    top_k: Count | None = None
    """Draw only among this many likeliest words."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Draw only among the likeliest words that hold this much of the probability."""
    max_tokens: Annotated[int, Field(ge=1, le=100_000)] = 50
    """Stop here, if the model has not ended the text."""
    seed: Seed = 0
    """The same seed gives the same continuations."""


@dataclass(frozen=True, kw_only=True)
class LanguageRequest(_Generation, Request):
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


class TrainedLanguageModel:
    """It continues texts, and scores them."""

    Request = LanguageRequest

    def __init__(self, stored: StoredRun[LanguageModelConfig]) -> None:
        self._words, self._text_column = (
            Vocabulary.restore(stored.recall(WORDS)),
            stored.config.text_column,
        )
        self.module: LanguageModel = stored.config.network(len(self._words))
        self.variables = {"params": jax.device_put(stored.weights())}

    def predict(self, texts: Iterable[str], **settings: Any) -> list[str]:
        """What follows each text. It takes temperature, top_k, top_p, max_tokens and seed."""
        return self._continue(as_texts(texts), _Generation(**settings))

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

    def surprisal(self, texts: Iterable[str], spelling: bool = True) -> pd.DataFrame:
        """A row for each token and each text's end: the number of its `text`, from 0, the `token`,
        its `surprisal`, which is -ln p, and whether it is `unknown`.

        With `spelling`, an unknown word's surprisal also counts its characters.
        """
        split = list(map(self._words.split, as_texts(texts)))
        rows = [row for row, words in enumerate(split) if words]
        if len(rows) < len(split):
            log.warning("%d empty text(s) got no score.", len(split) - len(rows))
        encoded = [self._words.lookup(split[row]) for row in rows]
        losses = np.concatenate([[], *surprisals(self.module, self.variables["params"], encoded)])
        tokens = [token for row in rows for token in (*split[row], END_TOKEN)]
        unknown = np.array([i == UNKNOWN for ids in encoded for i in (*ids, 0)], bool)
        for place in np.flatnonzero(unknown & spelling):
            if tokens[place] != UNKNOWN_WORD:
                losses[place] += self._spelling.surprisal(tokens[place])
        scored = "by their spelling" if spelling else "as one word, which may be a common one"
        self._warn_of_unknown(split, f"They are scored {scored}")
        numbers = np.repeat(np.array(rows, int), [len(ids) + 1 for ids in encoded])
        return pd.DataFrame(
            {"text": numbers, "token": tokens, "surprisal": losses, "unknown": unknown}
        )

    def attention(self, texts: Iterable[str]) -> list[AttentionWeights]:
        """For each text, a Transformer's `weights` [layers, heads, queries, keys] with the tokens.
        A row is where the model looks as it reads that token, and predicts the next."""
        if not isinstance(model := self.module, CausalTransformer):
            raise InputError("An LSTM has no attention. Train with --model transformer.")
        found = []
        for number, words in enumerate(map(self._words.split, as_texts(texts)), 1):
            if len(words) >= model.window:
                raise InputError(
                    f"Text {number} has {len(words)} tokens, but the model's window holds"
                    f" {model.window - 1}. Give a part of it."
                )
            ids, tokens = self._words.lookup(words), [END_TOKEN, *words]
            weights = self_attention(model, self.variables["params"], ids)
            found.append(AttentionWeights(weights, tokens, tokens))
        return found

    @cached_property
    def _spelling(self) -> CharacterModel:
        return CharacterModel(self._words.words[1:])

    def _warn_of_unknown(self, texts: Sequence[Sequence[str]], consequence: str) -> None:
        known = self._words.ids
        if unknown := [word for words in texts for word in words if word not in known]:
            named = (repr(word[:30]) for word in list(dict.fromkeys(unknown))[:_WORDS_NAMED])
            message = "%d of the %d tokens are unknown, such as %s. %s."
            log.warning(message, len(unknown), sum(map(len, texts)), ", ".join(named), consequence)

    def _continue(self, texts: Sequence[str], how: _Generation) -> list[str]:
        split = list(map(self._words.split, texts))
        self._warn_of_unknown(split, "The model reads each as some rare word, and writes none")
        prompts = list(map(self._words.lookup, split))
        sampling = Sampling(how.temperature, how.top_k, how.top_p)
        weights = self.variables["params"]
        found = continuations(self.module, weights, prompts, sampling, how.max_tokens, how.seed)
        return list(map(self._words.decode, found))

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
