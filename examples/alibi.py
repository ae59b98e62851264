"""ALiBi (Press et al. 2022) against rotary positions, in a small language model of Penn Treebank.

    wordlab --experiment examples/alibi.py --sweep positions=rotary,alibi --seeds 3 --out runs/alibi

The same command resumes. The sweep writes its table to ablation.md and ablation.tex.
"""

from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from wordlab.algorithms import scheduled, supervised
from wordlab.data import Vocabulary, load
from wordlab.harness import Outcome, RunConfig, launch
from wordlab.models import ALiBi, PositionScheme, Rotary, TransformerEncoder


@dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    data: str = "ptb"
    tokenizer: Literal["whitespace", "words"] = "whitespace"
    positions: Literal["rotary", "alibi"] = "alibi"
    width: int = 96
    window: int = 32
    long_window: int = 256
    """For test_long_perplexity: longer rows than those of training."""
    steps: int = 1816
    """One pass over Penn Treebank."""
    learning_rate: float = 0.004


class LanguageModel(nn.Module):
    words: int
    width: int
    positions: PositionScheme

    @nn.compact
    def __call__(self, tokens):
        embed = nn.Embed(self.words, self.width)
        decoder = TransformerEncoder(self.width, 4, layers=2, positions=self.positions, causal=True)
        return embed.attend(decoder(embed(tokens)))


def windows(stream, length):
    """Rows of inputs, and of the tokens that follow them. The last row is padded."""
    padded = np.pad(stream, (0, (1 - len(stream)) % length), constant_values=Vocabulary.pad_id)
    return padded[:-1].reshape(-1, length), padded[1:].reshape(-1, length)


def loss(model, batch, train):
    inputs, targets = batch
    losses = optax.softmax_cross_entropy_with_integer_labels(model(inputs), targets)
    real = targets != Vocabulary.pad_id
    return losses.sum(where=real), real.sum()


def perplexity(model, variables, stream, length):
    rows = windows(stream, length)
    totals, counts = jax.lax.map(lambda row: loss(model.bind(variables), row, False), rows)
    return float(jnp.exp(totals.sum() / counts.sum()))


def read(config):
    data = load(config.data, kind="texts", hold_out=True, data_dir=config.data_dir)
    vocabulary = Vocabulary(data.train.texts, tokenizer=config.tokenizer)
    splits = data.train, data.validation, data.test
    return len(vocabulary), *(np.concatenate(vocabulary.encode(split.texts)) for split in splits)


def train(config, data, run):
    words, training, validation, test = data
    model = LanguageModel(words, config.width, ALiBi() if config.positions == "alibi" else Rotary())
    fitted = run.fit(
        supervised(model, loss, scheduled(config.steps)),
        windows(training, config.window),
        steps=config.steps,
        batch_size=16,
        log_every=100,
        hyper={"learning_rate": config.learning_rate, "weight_decay": 0.1},
    )

    def metrics(variables):
        return {
            "validation_perplexity": perplexity(model, variables, validation, config.window),
            "test_perplexity": perplexity(model, variables, test, config.window),
            "test_long_perplexity": perplexity(model, variables, test, config.long_window),
        }

    return Outcome([metrics(variables) for variables in fitted.weights])  # one for each seed


def run(config):
    return launch(config, read, train)
