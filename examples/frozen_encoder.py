"""A small head on a frozen MiniLM, trained on STS-B and stopped on Spearman's correlation.

    python examples/frozen_encoder.py

The same command resumes. The encoder is a part of the model, so a wider `trainable` tunes it too.
A table of your own needs the columns text and label, and the one that --pair-column names.
"""

from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import optax
import tyro
from scipy.stats import spearmanr

from wordlab import load_checkpoint
from wordlab.algorithms import supervised
from wordlab.data import load
from wordlab.models import mean_pool
from wordlab.train import fit


class Similarity(nn.Module):
    """The cosine of two texts' vectors, after a correction of low rank that starts at zero."""

    encoder: nn.Module
    rank: int = 8

    def setup(self):
        self.head_down = nn.Dense(self.rank, use_bias=False)
        self.head_up = nn.Dense(self.encoder.config.width, False, kernel_init=nn.initializers.zeros)

    def embed(self, tokenized):
        vectors = mean_pool(self.encoder(*tokenized), tokenized.mask)
        return vectors + self.head_up(self.head_down(vectors))

    def __call__(self, first, second):
        return optax.cosine_similarity(self.embed(first), self.embed(second))


def loss(model, batch, train):
    first, second, scores = batch
    return optax.squared_error(model(first, second), scores / 5)  # STS-B's scores are from 0 to 5


@partial(jax.jit, static_argnums=0)
def cosines(model, variables, first, second):
    """In batches, to bound the memory."""
    return jax.lax.map(lambda pair: model.apply(variables, *pair), (first, second), batch_size=32)


def spearman(model, variables, first, second, scores):
    return spearmanr(cosines(model, variables, first, second), scores).statistic


def main(
    data: str = "stsb",
    pair_column: str | None = None,
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2",
    out: Path = Path("runs/frozen_encoder"),
    max_length: int = 32,
    epochs: int = 1,
    evaluate_every: int = 45,
    learning_rate: float = 0.003,
):
    splits = load(data, kind="scores", pair_column=pair_column, hold_out=True)
    checkpoint = load_checkpoint(encoder).without_heads()
    model = Similarity(checkpoint.module)

    def arrays(split, length=None):
        tokenize = partial(checkpoint.tokenize, max_length=length)
        return tokenize(split.texts), tokenize(split.pairs), split.scores

    validation = arrays(splits.validation, max_length)
    fitted = fit(
        supervised(
            model,
            loss,
            optax.adam(learning_rate),
            {"params": {"encoder": checkpoint.variables["params"]}},
            trainable=lambda path: path.startswith("head"),
        ),
        arrays(splits.train, max_length),
        epochs=epochs,
        evaluate=lambda variables: {"spearman": spearman(model, variables, *validation)},
        evaluate_every=evaluate_every,
        monitor="validation_spearman",
        mode="max",
        patience=1,
        folder=out,
        progress=True,
    )

    test, weights = splits.test, fitted.weights[0]
    untuned = optax.cosine_similarity(checkpoint.embed(test.texts), checkpoint.embed(test.pairs))
    print(f"Test Spearman, untuned: {spearmanr(untuned, test.scores).statistic:.3f}")
    print(f"Test Spearman, tuned: {spearman(model, weights, *arrays(test)):.3f}")
    folder = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
    frozen = sum(x.nbytes for x in jax.tree.leaves(checkpoint.variables))
    print(f"The folder has {folder / 1e6:.1f} MB, {folder / frozen:.2f} times the encoder's size")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
