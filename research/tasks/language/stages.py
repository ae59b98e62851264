"""What language_model and ulmfit share: the model's settings, and a stage that trains it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from jaxtyping import PyTree
from pydantic import Field

from wordlab.research.algorithms.optimizers import Optimizer
from wordlab.research.data.datasets.documents import Document, Split
from wordlab.research.data.text.corpus import Tokenizer
from wordlab.research.reporting.page import Picture
from wordlab.research.reporting.plots import curves, series
from wordlab.research.runs.config import (
    Count,
    NonNegative,
    OptimizerName,
    Share,
    SplitConfig,
    TextConfig,
    Whole,
)
from wordlab.research.runs.run import Run
from wordlab.research.tasks.language.networks import AwdLstm, LanguageModel
from wordlab.research.tasks.language.streams import Streams, Windows, read_streams
from wordlab.research.tasks.language.training import language_modelling
from wordlab.research.train.history import Record
from wordlab.research.train.job import Fitted, Settings
from wordlab.research.train.precision import compute_dtype
from wordlab.research.train.stopping import Stopping

WORDS = "words.json"

_HYPER = ("weight_decay", "dropout", "embedding_dropout", "weight_dropout")
_PENALTIES = ("activation_penalty", "temporal_penalty")
_MOST_STEPS_UNSAVED = 2000
_SCORED_ROWS = 32


@dataclass(frozen=True, kw_only=True)
class LanguageConfig(TextConfig, SplitConfig):
    width: Count = 128
    """Of the embeddings, and of the last layer."""
    hidden_size: Count = 256
    """The units of the LSTM's other layers."""
    layers: Count = 2
    """How many layers are stacked."""
    tokenizer: Tokenizer = "words"
    """`words` parts punctuation from words; `whitespace` suits text that is already tokenised."""
    lowercase: bool = True
    """Whether letter case is ignored."""
    min_count: Count = 2
    """A word seen less often than this in training is unknown."""
    max_vocabulary: Count = 20_000
    """Only this many of the commonest words are known."""
    batch_size: Count = 32
    """Rows in a step of the language model."""
    window: Annotated[int, Field(ge=2)] = 35
    """Tokens in each row: how far the gradient reaches back, and all that a Transformer sees."""
    candidates: Whole = 2048
    """Training scores this many words for each token; 0 scores all, as evaluation does."""
    optimizer: OptimizerName = "adamw"
    """One of optax's by name, such as adamw, lion, muon, adafactor or sgd."""
    weight_decay: NonNegative = 0.05
    """For an optimiser that has one."""
    dropout: Share = 0.15
    """The share of features dropped. In the LSTM, one mask serves a row's whole window."""
    embedding_dropout: Share = 0.05
    """The share of the vocabulary dropped in each step."""
    weight_dropout: Share = 0.2
    """The share of the LSTM's recurrent weights dropped in each step."""
    activation_penalty: NonNegative = 2.0
    """The weight of the LSTM's mean squared output in the loss."""
    temporal_penalty: NonNegative = 1.0
    """The weight of that output's mean squared change from token to token."""
    average_steps: Count = 200
    """The kept weights are a moving average over about this many steps; 1 turns it off."""

    def streams(
        self, documents: Iterable[Document], held_out: Sequence[Split], name: str
    ) -> Streams:
        spelling = self.tokenizer, self.lowercase, self.min_count, self.max_vocabulary
        streams = read_streams(documents, *spelling, held_out, self.data_seed, self.split_version)
        self.windows(streams, "train").require_a_batch(name)
        return streams

    def windows(self, streams: Streams, split: Split) -> Windows:
        """Each row starts without context, so a short text is scored in few rows."""
        stream = streams.splits[split]
        scored = min(_SCORED_ROWS, len(stream) // (32 * self.window) + 1)
        return Windows(stream, self.batch_size if split == "train" else scored, self.window)

    def lstm(self, words: int) -> AwdLstm:
        return AwdLstm(words, self.width, self.hidden_size, self.layers)

    def hyper(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in _HYPER}


def fit_language_model(
    config: LanguageConfig,
    run: Run,
    network: LanguageModel,
    streams: Streams,
    start: PyTree,
    epochs: float,
    hyper: Mapping[str, float],
    optimizer: Callable[[int], Optimizer],
    **stage: Any,
) -> Fitted:
    """`optimizer` takes the number of steps. The weights that are best in validation are kept."""
    train = config.windows(streams, "train")
    steps = math.ceil(epochs * train.epoch)
    checks = max(min(math.ceil(epochs), 20), 4, steps // _MOST_STEPS_UNSAVED)
    settings = Settings(
        steps=steps,
        evaluate_every=math.ceil(steps / checks),
        hyper=config.hyper() | {name: getattr(config, name) for name in _PENALTIES} | dict(hyper),
        validation=[config.windows(streams, "validation").once()],
        stopping=Stopping(lambda record: -record["validation_loss"]),
    )
    sizes = config.batch_size, config.candidates, config.average_steps
    algorithm = language_modelling(
        network, optimizer(steps), *sizes, compute_dtype(config.precision)
    )
    return run.fit(algorithm, train.at, start, settings, **stage)


def loss_curve(history: Sequence[Record], caption: str) -> Picture:
    lines = {"training": series(history, "loss"), "validation": series(history, "validation_loss")}
    return curves(lines, "loss a token", caption)
