"""An LSTM's training step beside that of PyTorch's nn.LSTM, in alternating rounds.

Both read given vectors, take the outputs' mean square as their loss, clip, and apply AdamW.
"""

import argparse
import sys
from statistics import median
from typing import Any

import numpy as np

from benchmarks.launching import peer
from benchmarks.stepping import seconds_a_step
from wordlab.research.algorithms.gradient_descent import gradient_descent
from wordlab.research.algorithms.optimizers import scheduled
from wordlab.research.models.recurrent import Recurrent
from wordlab.research.train import devices

SHAPES = [(32, 35, 256, 1), (64, 35, 256, 2), (20, 35, 650, 2)]
"""Rows, length, width and layers. The last is Zaremba's medium model."""
STEPS = 20


def _ratio(rows: int, length: int, width: int, layers: int, python: str) -> float:
    model, real = Recurrent("lstm", width, layers, False), np.ones((rows, length), bool)
    inputs = np.random.default_rng(0).normal(size=(rows, length, width)).astype(np.float32)

    def loss(params: Any, batch: Any, hyper: Any, key: Any) -> tuple[Any, Any]:
        value = (model.apply(params, batch, real) ** 2).mean()  # type: ignore[operator]
        return value, {"loss": (value, 1)}

    algorithm = gradient_descent(
        lambda key, _: model.init(key, inputs, real), loss, scheduled(1000)
    )
    hyper, ratios = {"learning_rate": 1e-3, "weight_decay": 0.01}, []
    for _ in range(3):
        ours = seconds_a_step(algorithm, hyper, inputs, STEPS)
        theirs = peer("torch_lstm", rows, length, width, layers, STEPS, python=python).result
        ratios.append(theirs["seconds"] / ours)
        print(f"wordlab {ours:.4f} s, PyTorch {theirs['version']} {theirs['seconds']:.4f} s")
    return median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with PyTorch")
    python = parser.parse_args().peer_python
    with devices.using("cpu"):
        for shape in SHAPES:
            print(f"{shape}: wordlab is {_ratio(*shape, python):.2f} times as fast")


if __name__ == "__main__":
    main()
