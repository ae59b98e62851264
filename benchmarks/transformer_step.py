"""Transformer-tiny's training step beside PyTorch's, in alternating rounds.

Both take 128 × 16 tokens without padding, score all 10,000 subwords, drop out the embeddings and
the residual branches, smooth the labels, clip, and apply AdamW. wordlab also averages its weights.
"""

import argparse
import sys
from functools import partial

import numpy as np

from benchmarks.launching import processor
from benchmarks.stepping import compare, print_step_time
from wordlab.research.algorithms.gradient_descent import averaged, gradient_descent
from wordlab.research.algorithms.optimizers import scheduled
from wordlab.research.models.transformer import Transformer
from wordlab.research.tasks.translation.training import initial_weights, translation_loss
from wordlab.research.train.state import Algorithm

ROWS, LENGTH, VOCABULARY, STEPS = 128, 16, 10_000, 10
HYPER = {"learning_rate": 1e-3, "weight_decay": 0.01, "dropout": 0.3, "label_smoothing": 0.1}


def tiny_transformer() -> Algorithm:
    model = Transformer(VOCABULARY, 128, heads=4, layers=4, feed_forward=256)
    algorithm = gradient_descent(
        partial(initial_weights, model), translation_loss(model), scheduled(1000)
    )
    return averaged(algorithm, 200)


def operations() -> int:
    """Of the matrix products, forward and backward."""
    attention, feed_forward = 4 * 128 * 128 + 2 * LENGTH * 128, 2 * 128 * 256
    return 6 * ROWS * LENGTH * (4 * (3 * attention + 2 * feed_forward) + 128 * VOCABULARY)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with PyTorch")
    parser.add_argument("--alone", nargs=4, type=int, help="time wordlab's side of one round")
    if (args := parser.parse_args()).alone:
        *shape, vocabulary, steps = args.alone
        batch = np.random.default_rng(0).integers(2, vocabulary, (*shape, 2), np.int32)
        print_step_time(tiny_transformer(), HYPER, batch, steps)
    else:
        print(processor())
        compare("transformer", (ROWS, LENGTH, VOCABULARY, STEPS), operations(), args.peer_python)


if __name__ == "__main__":
    main()
