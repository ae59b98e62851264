"""Predict the next word with an AWD-LSTM or a Transformer, and continue texts.

    python launch.py --experiment language_model --data ptb

docs/language_model.md has the method and the benchmark figures.
"""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from jaxtyping import PyTree
from pydantic import Field

from wordlab.experiments.harness.launch import launch
from wordlab.research.algorithms.decoding import Sampling
from wordlab.research.algorithms.optimizers import scheduled
from wordlab.research.data.io.frames import as_texts
from wordlab.research.data.text.vocabulary import UNKNOWN
from wordlab.research.files import write_text
from wordlab.research.models.positions import PositionName
from wordlab.research.reporting.page import Grid, Section
from wordlab.research.runs.config import Checked, Count, NonNegative, Positive, Seed
from wordlab.research.runs.presets import traits_of
from wordlab.research.runs.requests import Request
from wordlab.research.runs.run import Outcome, Result, Run
from wordlab.research.runs.stored import StoredRun
from wordlab.research.runs.transformers import require_heads, warn_of_unused_positions
from wordlab.research.tasks.language.networks import CausalTransformer, LanguageModel
from wordlab.research.tasks.language.stages import (
    WORDS,
    LanguageConfig,
    fit_language_model,
    loss_curve,
)
from wordlab.research.tasks.language.streams import END, Streams, Words
from wordlab.research.tasks.language.training import (
    continuations,
    perplexity,
    unigram_chances,
    unigram_start,
)

log = logging.getLogger(__name__)

HEADS = 4
TUNED: dict[str, dict[str, Any]] = {
    "wikipedia": {"width": 64, "layers": 1, "max_vocabulary": 8000, "candidates": 1024}
    | {"epochs": 2, "learning_rate": 1e-2},
    "ptb": {"tokenizer": "whitespace", "lowercase": False, "min_count": 1}
    | {"width": 256, "layers": 1, "epochs": 8, "dropout": 0.25},
}
PAPER = (
    {"width": 400, "hidden_size": 1150, "layers": 3, "batch_size": 20, "window": 70}
    | {"dropout": 0.4, "embedding_dropout": 0.1, "weight_dropout": 0.5, "candidates": 0}
    | {"epochs": 100, "learning_rate": 2e-3, "weight_decay": 0.1, "average_steps": 2000}
)
_SAMPLES, _PROMPT = 6, 4


@dataclass(frozen=True, kw_only=True)
class Config(LanguageConfig):
    data: str = "wikipedia"
    """A file, a folder, a built-in or benchmark name, or tfds:NAME."""
    model: Literal["lstm", "transformer"] = "lstm"
    """AWD-LSTM, or a causal Transformer with four heads."""
    positions: PositionName = "sinusoidal"
    """How the Transformer learns of word order: added waves, or rotated queries and keys."""
    preset: Literal["paper", "wikipedia", "ptb", "none"] | None = None
    """The AWD-LSTM paper's sizes and dropout, for an accelerator; or the defaults that --data of
    that name brings. A file gets the one that suits it, if any."""
    epochs: Positive = 6
    """Passes over the corpus; it may be a fraction."""
    learning_rate: Positive = 6e-3
    """The peak rate."""

    def suited_preset(self) -> str | None:
        data = traits_of(self.source().streamed())
        return "ptb" if data.marks_unknown and data.words >= 500_000 else None

    def tuned(self) -> Mapping[str, Any]:
        deeper = {"layers": 2, "dropout": 0.1, "learning_rate": 3e-3}
        name = self.preset if self.preset in (*TUNED, "none") else self.data
        settings = TUNED.get(name, {}) | (deeper if self.model == "transformer" else {})
        return {**super().tuned(), **settings} | (PAPER if self.preset == "paper" else {})

    def network(self, words: int) -> LanguageModel:
        if self.model == "lstm":
            return self.lstm(words)
        require_heads(self.width, HEADS, self.positions)
        return CausalTransformer(words, self.width, HEADS, self.layers, self.window, self.positions)


TINY = Config(
    data="wikipedia_topics", width=4, layers=1, max_vocabulary=100, candidates=32, epochs=0.2
)


def run(config: Config) -> Result:
    """Train, or go on training, and write the run folder."""
    warn_of_unused_positions(config.model, config.positions)
    return launch(config, _read, _train)


def _read(config: Config) -> Streams:
    return config.streams(config.source().documents(), ("test", "validation"), config.data)


def _train(config: Config, data: Streams, run: Run) -> Outcome:
    run.remember(WORDS, lambda: asdict(data.words))
    words, train, test = data.words, data.splits["train"], data.splits["test"]
    network, start = config.network(len(words)), unigram_start(train, len(words))
    hyper, optimizer = (
        {"learning_rate": config.learning_rate},
        partial(scheduled, name=config.optimizer, b2=0.99, matrices_only=True),
    )
    fitted = fit_language_model(config, run, network, data, start, config.epochs, hyper, optimizer)

    unigram = math.exp(-np.log(unigram_chances(train, len(words)))[test].mean())
    members = [
        {
            "test_perplexity": perplexity(network, weights, config.windows(data, "test")),
            "validation_perplexity": math.exp(kept["validation_loss"]),
            "unigram_test_perplexity": unigram,
        }
        for weights, kept in zip(fitted.weights, fitted.kept_records(), strict=True)
    ]
    results = [
        (f"wordlab {config.model.upper()}", np.mean([m["test_perplexity"] for m in members])),
        ("Word frequencies alone", unigram),
    ]
    about = (
        f"{config.data}: {len(train):,} training and {len(test):,} test tokens, with the end of"
        f" each text. {np.mean(test == UNKNOWN):.1%} of the test tokens count as one unknown word,"
        f" so compare only with models that know the same {len(words.words) - 1:,} words."
    )
    caption = "Training figures are measured with dropout on, from the sampled words."
    sections = [
        Section("Result", [Grid(["Model", "Test perplexity"], results), about]),
        Section("Training", [loss_curve(fitted.history, caption)]),
        _samples(config, data, network, fitted.weights[0], run),
    ]
    return Outcome(members, sections)


def _samples(
    config: Config, data: Streams, network: LanguageModel, weights: PyTree, run: Run
) -> Section:
    test = data.splits["test"]
    starts = [test[start : start + _PROMPT] for start in [0, *np.flatnonzero(test == END) + 1]]
    starts = [ids for ids in starts if len(ids) and (ids > END).all()] or [test[:0]]
    prompts = starts[:: max(len(starts) // _SAMPLES, 1)][:_SAMPLES]
    found = continuations(network, weights, prompts, Sampling(top_k=40), 40, config.seed)
    rows = [list(map(data.words.decode, pair)) for pair in zip(prompts, found, strict=True)]
    write_text(run.folder / "samples.txt", "".join(" ".join(row) + "\n" for row in rows))
    return Section("Samples", [Grid(["A test text's start", "Continued, with --top-k 40"], rows)])


@dataclass(frozen=True, kw_only=True)
class _Writing(Checked):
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
class WritingRequest(_Writing, Request):
    text_column: str | None = None
    """In a table, the column to continue; by default the one that the run was trained on."""


class Model:
    """A trained language model, as `load` gives it."""

    Request = WritingRequest

    def __init__(self, stored: StoredRun) -> None:
        self._config: Config = stored.config
        self._words, self._weights = Words(**stored.recall(WORDS)), stored.weights()

    def predict(self, texts: Iterable[str], **settings: Any) -> list[str]:
        """What follows each text. It takes temperature, top_k, top_p, max_tokens and seed."""
        return self._continue(as_texts(texts), _Writing(**settings))

    def _continue(self, texts: Sequence[str], how: _Writing) -> list[str]:
        prompts = list(map(self._words.encode, texts))
        if unknown := sum(int((prompt == UNKNOWN).sum()) for prompt in prompts):
            log.warning("%d of the %d tokens are unknown.", unknown, sum(map(len, prompts)))
        network, sampling = (
            self._config.network(len(self._words)),
            Sampling(how.temperature, how.top_k, how.top_p),
        )
        found = continuations(network, self._weights, prompts, sampling, how.max_tokens, how.seed)
        return list(map(self._words.decode, found))

    def answer(self, request: WritingRequest) -> None:
        column = request.text_column or self._config.text_column
        request.rewrite(
            column, "--text-column", "continuation", partial(self._continue, how=request)
        )
