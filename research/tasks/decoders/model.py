"""A pretrained decoder in use: it continues texts, and scores them."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from flax.traverse_util import flatten_dict
from jaxtyping import PyTree

from wordlab.research import shards
from wordlab.research.algorithms.attention_weights import END_TOKEN
from wordlab.research.data.io.frames import as_texts
from wordlab.research.errors import InputError
from wordlab.research.models.decoders.causal_lm import CausalLM
from wordlab.research.models.decoders.layout import weight_shapes
from wordlab.research.models.tensors import misfit
from wordlab.research.runs.requests import Request
from wordlab.research.tasks.decoders.inference import continuations, surprisals
from wordlab.research.tasks.decoders.pretrained import PretrainedDecoder
from wordlab.research.tasks.language.interface import Generation, LanguageRequest, TextModel
from wordlab.research.tasks.pretrained.encoder import params_of, save_in, tokenized
from wordlab.research.tasks.pretrained.tokenizers import Tokenized

log = logging.getLogger(__name__)


class DecoderCheckpoint(TextModel):
    """A pretrained decoder, with its tokeniser."""

    def __init__(self, pretrained: PretrainedDecoder) -> None:
        self.pretrained, self._tokenizer = pretrained, pretrained.tokenizer
        self.module: CausalLM = pretrained.network
        """The network. `module.apply(variables, tokens, mask)` gives the logits."""
        self.max_length = pretrained.max_length
        """The most tokens that the model reads at once."""

    @property
    def variables(self) -> dict[str, PyTree]:
        return {"params": self.pretrained.weights}

    @cached_property
    def _on_device(self) -> PyTree:
        return shards.device_put(self.pretrained.weights)

    def generate(
        self,
        texts: Iterable[str],
        max_tokens: int = 50,
        temperature: float = 1,
        top_k: int | None = None,
        top_p: float = 1,
        seed: int = 0,
    ) -> list[str]:
        """What follows each text, with any space before it. An empty text gets a new one.

        Args:
            texts: The prompts. No result depends on the others, but a repeated one gets new draws.
            max_tokens: Stop here, if the model has not ended the text.
            temperature: Lower is more predictable; 0 always takes the likeliest token.
            top_k: Draw only among this many likeliest tokens.
            top_p: Draw only among the likeliest tokens that hold this much of the probability.
            seed: The same seed gives the same continuations.
        """
        options = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
        return self.predict(texts, max_tokens=max_tokens, seed=seed, **options)

    def _continue(self, texts: Sequence[str], how: Generation) -> list[str]:
        prompts = self._tokenizer.prompts(texts)
        for number, prompt in enumerate(prompts, 1):
            if (room := self.max_length - len(prompt)) < how.max_tokens:
                most = "--max-tokens" if isinstance(how, Request) else "max_tokens"
                raise InputError(
                    f"Text {number} has {len(prompt):,} tokens and {most} is {how.max_tokens:,},"
                    f" but the model holds {self.max_length:,} in all. Shorten the text"
                    + (f", or lower {most} to {room}." if room > 0 else ".")
                )
        settings = self._tokenizer.ends, how.sampling, how.max_tokens, how.seed
        found = continuations(self.module, self._on_device, prompts, *settings)
        return list(map(self._tokenizer.continuation, texts, found))

    def surprisal(self, texts: Iterable[str], spelling: bool = True) -> pd.DataFrame:
        """A row for each token and each text's end: the number of its `text`, from 0, the `token`,
        its `surprisal`, which is -ln p, and whether it is `unknown`.

        The first token is predicted from the model's start token. `spelling` changes nothing,
        since the tokens spell every word.
        """
        if np.ndim(spelling):
            raise InputError("A decoder scores single texts. Join each pair into one.")
        given, tokenizer = as_texts(texts), self._tokenizer
        encoded = {row: ids for row, ids in enumerate(tokenizer.cut(given)) if len(ids)}
        if len(encoded) < len(given):
            log.warning("%d empty text(s) got no score.", len(given) - len(encoded))
        framed = [np.r_[tokenizer.start, ids, tokenizer.end] for ids in encoded.values()]
        losses = surprisals(self.module, self._on_device, framed, self.max_length)
        unknown = [np.append(ids == tokenizer.pieces.unknown, False) for ids in encoded.values()]
        columns = {
            "text": np.repeat(np.array([*encoded], int), list(map(len, unknown))),
            "token": [x for row in encoded for x in (*tokenizer.parts(given[row]), END_TOKEN)],
            "surprisal": np.concatenate([[], *(x[len(tokenizer.start) - 1 :] for x in losses)]),
            "unknown": np.concatenate([np.zeros(0, bool), *unknown]),
        }
        return pd.DataFrame(columns)

    def tokenize(
        self,
        texts: Iterable[str],
        pairs: Iterable[str] | None = None,
        max_length: int | None = None,
    ) -> Tokenized:
        """`tokens`, `mask` and `segments`, for `module.apply(variables, *tokenized)` and for `fit`.

        Args:
            texts: A row is made of each, with only the marks that the tokeniser adds by itself.
            pairs: A second text for each row, which follows the first.
            max_length: A longer row is cut, with a warning; by default the model's limit.
        """
        limits = self.max_length, self.max_length
        return tokenized(self._tokenizer.pieces, texts, pairs, max_length, *limits)

    def save(
        self, folder: str | os.PathLike[str], variables: dict[str, PyTree] | None = None
    ) -> None:
        """Write a folder for `load_checkpoint` and transformers, with any other `variables`."""
        weights = params_of(self.variables if variables is None else variables)
        if problem := misfit(flatten_dict(weights, sep="/"), weight_shapes(self.module)):
            raise InputError(f"The variables {problem}. Give a tree like checkpoint.variables.")
        save_in(folder, replace(self.pretrained, weights=weights).export)


@dataclass(frozen=True, kw_only=True)
class DecoderRequest(LanguageRequest):
    def answer_with_checkpoint(self, name: str) -> None:
        DecoderCheckpoint(PretrainedDecoder.read(name)).answer(self)
