"""A trained language model, as `load` gives it."""

import logging
from collections.abc import Iterable, Sequence
from functools import cached_property

import jax
import numpy as np
import pandas as pd

from wordlab.research.algorithms.attention_weights import END_TOKEN, AttentionWeights
from wordlab.research.data.io.frames import as_texts
from wordlab.research.data.text.vocabulary import UNKNOWN, UNKNOWN_WORD, Vocabulary
from wordlab.research.errors import InputError
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.language.config import LanguageModelConfig
from wordlab.research.tasks.language.interface import Generation, TextModel
from wordlab.research.tasks.language.networks import CausalTransformer, LanguageModel
from wordlab.research.tasks.language.scoring import CharacterModel, self_attention, surprisals
from wordlab.research.tasks.language.stages import WORDS
from wordlab.research.tasks.language.training import continuations

log = logging.getLogger(__name__)

_WORDS_NAMED = 8


class TrainedLanguageModel(TextModel):
    """A `language_model` run, as `load` gives it."""

    def __init__(self, stored: StoredRun[LanguageModelConfig]) -> None:
        self._words, self._text_column = (
            Vocabulary.restore(stored.recall(WORDS)),
            stored.config.text_column,
        )
        self.module: LanguageModel = stored.config.network(len(self._words))
        self.variables = {"params": jax.device_put(stored.weights())}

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

    def _continue(self, texts: Sequence[str], how: Generation) -> list[str]:
        split = list(map(self._words.split, texts))
        self._warn_of_unknown(split, "The model reads each as some rare word, and writes none")
        prompts = list(map(self._words.lookup, split))
        weights = self.variables["params"]
        found = continuations(self.module, weights, prompts, how.sampling, how.max_tokens, how.seed)
        return list(map(self._words.decode, found))
