"""Tuning a decoder, and measuring it before and after."""

import logging
import math
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from wordlab.research import shards
from wordlab.research.algorithms.adapters import Adapters
from wordlab.research.algorithms.gradient_descent import gradient_descent
from wordlab.research.algorithms.optimizers import scheduled
from wordlab.research.algorithms.token_loss import cross_entropies
from wordlab.research.data.io.hub import EXPORT
from wordlab.research.models.decoders.causal_lm import CausalLM
from wordlab.research.models.dtypes import with_dtype
from wordlab.research.runs.run import Outcome, Run
from wordlab.research.tasks.tuning.config import TuningConfig
from wordlab.research.tasks.tuning.inputs import KINDS, ORDINARY, UNSCORED, Rows, TuningInputs
from wordlab.research.tasks.tuning.report import WITHOUT_UNK, tuning_sections
from wordlab.research.train.job import Settings
from wordlab.research.train.precision import compute_dtype, with_exact_products
from wordlab.research.train.reading import ReadAhead, own_rows
from wordlab.research.train.state import Algorithm, Hyper, Metrics
from wordlab.research.train.stopping import Monitor, Stopping

log = logging.getLogger(__name__)

_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 3, 30, 300
_CHECKS, _MOST_STEPS_UNCHECKED = 4, 250


def _losses(
    model: CausalLM, params: PyTree, rows: Rows, dropout: Any = None, key: Any = None
) -> Metrics:
    tokens, kinds = jnp.divmod(rows, KINDS)
    given = {"params": params}, tokens[:, :-1], None, dropout
    rngs = {} if key is None else {"dropout": key}
    features: Any = model.apply(*given, rngs=rngs, method="features")
    table = params["tokens"]["embedding"] if model.tied else params["head"]["kernel"].T
    losses = cross_entropies(features, table, tokens[:, 1:])
    counted = {"loss": kinds[:, 1:] != UNSCORED, "loss" + WITHOUT_UNK: kinds[:, 1:] == ORDINARY}
    return {name: (losses.sum(where=mask), mask.sum()) for name, mask in counted.items()}


@partial(shards.jit, static_argnums=0)
@with_exact_products
def _scored(model: CausalLM, params: PyTree, rows: Rows) -> Metrics:
    return _losses(model, params, shards.by_rows(rows))


def next_token_descent(
    config: TuningConfig,
    model: CausalLM,
    weights: PyTree,
    adapters: Adapters | None,
    steps: int,
    marks_unknown: bool = False,
) -> tuple[Algorithm, Any]:
    """The algorithm, and its `fixed`."""

    training = with_dtype(model, compute_dtype(config.precision))

    def loss(
        params: PyTree, rows: Rows, hyper: Hyper, key: PRNGKeyArray | None
    ) -> tuple[Float[Array, ""], Metrics]:
        if key is None:
            metrics = _losses(model, params, rows)
        else:
            dropout = hyper["dropout"] if config.dropout else None
            metrics = _losses(training, params, rows, dropout, key)
        total, count = metrics["loss"]
        shown = metrics if marks_unknown and key is None else {"loss": (total, count)}
        return jnp.divide(total, jnp.maximum(count, 1)), shown

    optimizer = scheduled(steps, matrices_only=True, name=config.optimizer)
    descent = lambda key, given: given, loss, optimizer, config.accumulate
    if adapters:
        return adapters.descent(*descent, weights)
    return gradient_descent(*descent), weights


def _in_batches(config: TuningConfig, rows: Rows) -> list[Int[np.ndarray, "rows window+1"]]:
    size = min(config.batch_size // config.accumulate, len(rows))
    return np.split(np.pad(rows, [(0, -len(rows) % size), (0, 0)]), -(-len(rows) // size))


def tune(config: TuningConfig, inputs: TuningInputs, run: Run) -> Outcome:
    decoder, adapters, rows, _, whole = inputs
    model, train = decoder.network, rows["train"]
    epoch = math.ceil(len(whole or train) / config.batch_size)
    steps = config.steps or math.ceil((config.epochs or _EPOCHS) * epoch)
    if not (config.steps or config.epochs):
        steps = min(max(steps, _FEWEST_STEPS), _MOST_STEPS)
        log.info("%d steps are %.2g epochs. --steps or --epochs sets that.", steps, steps / epoch)
    settings = Settings(
        steps=steps,
        evaluate_every=min(math.ceil(steps / _CHECKS), _MOST_STEPS_UNCHECKED),
        log_every=math.ceil(steps / 20),
        hyper={x: getattr(config, x) for x in ("learning_rate", "weight_decay", "dropout")},
        validation=_in_batches(config, rows["validation"]),
        stopping=Stopping(Monitor("validation_loss", higher_is_better=False)),
    )
    given = config, model, decoder.weights, adapters, steps
    algorithm, fixed = next_token_descent(*given, inputs.marks_unknown)
    if whole:
        train = ReadAhead(partial(whole.at, own=own_rows(run.placement, config.batch_size)))
    elif len(train) < config.batch_size:
        train = np.pad(train, [(0, config.batch_size - len(train)), (0, 0)])
    fitted = run.fit(algorithm, train, fixed, settings, batch_size=config.batch_size)

    def losses(weights: PyTree, split: Any, whose: str = "") -> dict[str, float]:
        batches, params = _in_batches(config, rows[split]), shards.device_put(weights)
        sums: Any = Counter()
        with run.progress(f"{whose}{split}".replace("_", " "), len(batches)) as show:
            for done, batch in enumerate(batches, 1):
                sums.update(
                    {k: np.array(x, float) for k, x in _scored(model, params, batch).items()}
                )
                show(done)
        return {f"{whose}{split}_{name}": total / max(n, 1) for name, (total, n) in sums.items()}

    untuned = partial(losses, decoder.weights, whose="untuned_")
    before = untuned("test") | untuned("validation")
    members = [
        {
            name.replace("loss", "perplexity"): math.exp(min(value, 700))
            for name, value in (losses(config.merged(weights), "test") | kept | before).items()
            if "_loss" in name and (inputs.marks_unknown or WITHOUT_UNK not in name)
        }
        for weights, kept in zip(fitted.weights, fitted.metrics, strict=True)
    ]
    if members[0]["validation_perplexity"] > members[0]["untuned_validation_perplexity"]:
        log.warning("Tuning made the model worse. Lower --learning-rate, or give more text.")

    tuned = replace(decoder, weights=config.merged(fitted.weights[0]))
    tuned.export(run.folder / EXPORT)
    if adapters:
        peft = {"task_type": "CAUSAL_LM", "fan_in_fan_out": not decoder.family.transposed}
        config.write_adapter(
            run.folder, decoder.as_base, adapters.tensors(fitted.weights[0]), **peft
        )
    return Outcome(members, tuning_sections(config, inputs, tuned, fitted, members, run.folder))
