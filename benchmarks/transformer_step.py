"""Transformer-tiny's training step beside PyTorch's, in alternating rounds.

Both take 128 × 16 tokens without padding, score all 10,000 subwords, drop out the embeddings and
the residual branches, smooth the labels, clip, and apply AdamW. wordlab also averages its weights.
"""

import argparse
import sys
from functools import partial
from statistics import median

import numpy as np

from benchmarks.launching import peer
from benchmarks.stepping import seconds_a_step
from wordlab.research.algorithms.gradient_descent import averaged, gradient_descent
from wordlab.research.algorithms.optimizers import scheduled
from wordlab.research.models.transformer import Transformer
from wordlab.research.tasks.translation.training import initial_weights, translation_loss
from wordlab.research.train import devices
from wordlab.research.train.state import Algorithm

ROWS, LENGTH, VOCABULARY, STEPS = 128, 16, 10_000, 10
HYPER = {"learning_rate": 1e-3, "weight_decay": 0.01, "dropout": 0.3, "label_smoothing": 0.1}


def tiny_transformer() -> Algorithm:
    model = Transformer(VOCABULARY, 128, heads=4, layers=4, feed_forward=256)
    algorithm = gradient_descent(
        partial(initial_weights, model), translation_loss(model), scheduled(1000)
    )
    return averaged(algorithm, 200)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with PyTorch")
    python = parser.parse_args().peer_python
    algorithm, ratios = tiny_transformer(), []
    batch = np.random.default_rng(0).integers(2, VOCABULARY, (ROWS, LENGTH, 2), np.int32)
    with devices.using("cpu"):
        for _ in range(3):
            ours = seconds_a_step(algorithm, HYPER, batch, STEPS)
            theirs = peer(
                "torch_transformer", ROWS, LENGTH, VOCABULARY, STEPS, python=python
            ).result
            ratios.append(theirs["seconds"] / ours)
            print(
                f"Target tokens a second: wordlab {ROWS * LENGTH / ours:,.0f},"
                f" PyTorch {theirs['version']} {ROWS * LENGTH / theirs['seconds']:,.0f}"
            )
    print(f"wordlab is {median(ratios):.2f} times as fast")


if __name__ == "__main__":
    main()
