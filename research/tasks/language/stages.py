"""The stage that trains a language model, which language_model and ulmfit share."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from jaxtyping import PyTree

from wordlab.research.algorithms.optimizers import Optimizer
from wordlab.research.reporting.page import Picture
from wordlab.research.reporting.plots import curves, series
from wordlab.research.runs.run import Run
from wordlab.research.tasks.language.config import LanguageConfig
from wordlab.research.tasks.language.networks import LanguageModel
from wordlab.research.tasks.language.streams import Streams
from wordlab.research.tasks.language.training import language_modelling
from wordlab.research.train.history import Record
from wordlab.research.train.job import Fitted, Settings
from wordlab.research.train.precision import compute_dtype
from wordlab.research.train.reading import ReadAhead, own_rows
from wordlab.research.train.stopping import Stopping

WORDS = "words.json"

_MOST_STEPS_UNSAVED = 2000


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
    penalties = {
        "activation_penalty": config.activation_penalty,
        "temporal_penalty": config.temporal_penalty,
    }
    settings = Settings(
        steps=steps,
        evaluate_every=math.ceil(steps / checks),
        hyper=config.hyper() | penalties | dict(hyper),
        validation=[config.windows(streams, "validation").once()],
        stopping=Stopping(lambda record: -record["validation_loss"]),
    )
    sizes = config.batch_size, config.candidates, config.average_steps
    algorithm = language_modelling(
        network, optimizer(steps), *sizes, compute_dtype(config.precision)
    )
    batch_at = partial(train.at, own=own_rows(run.placement, train.rows))
    return run.fit(
        algorithm, ReadAhead(batch_at) if streams.whole else batch_at, start, settings, **stage
    )


def loss_curve(history: Sequence[Record], caption: str) -> Picture:
    lines = {"training": series(history, "loss"), "validation": series(history, "validation_loss")}
    return curves(lines, "loss per token", caption)
