"""An LSTM's training step beside that of PyTorch's nn.LSTM, in alternating rounds.

Both read given vectors, take the outputs' mean square as their loss, clip, and apply AdamW.
"""

import argparse
import sys
from typing import Any

import numpy as np

from benchmarks.launching import processor
from benchmarks.stepping import compare, print_step_time
from wordlab.research.algorithms.gradient_descent import gradient_descent
from wordlab.research.algorithms.optimizers import scheduled
from wordlab.research.models.recurrent import Recurrent

SHAPES = [(32, 35, 256, 1), (64, 35, 256, 2), (20, 35, 650, 2)]
"""Rows, length, width and layers. The last is Zaremba's medium model."""
STEPS = 20


def _alone(rows: int, length: int, width: int, layers: int, steps: int) -> None:
    model, real = Recurrent("lstm", width, layers, False), np.ones((rows, length), bool)
    inputs = np.random.default_rng(0).normal(size=(rows, length, width)).astype(np.float32)

    def loss(params: Any, batch: Any, hyper: Any, key: Any) -> tuple[Any, Any]:
        value = (model.apply(params, batch, real) ** 2).mean()  # type: ignore[operator]
        return value, {"loss": (value, 1)}

    algorithm = gradient_descent(
        lambda key, _: model.init(key, inputs, real), loss, scheduled(1000)
    )
    print_step_time(algorithm, {"learning_rate": 1e-3, "weight_decay": 0.01}, inputs, steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with PyTorch")
    parser.add_argument("--alone", nargs=5, type=int, help="time wordlab's side of one round")
    if (args := parser.parse_args()).alone:
        _alone(*args.alone)
        return
    print(processor())
    for rows, length, width, layers in SHAPES:
        products = 6 * layers - 1  # the first layer's inputs need no gradient
        operations = products * 2 * rows * length * width * 4 * width
        compare("lstm", (rows, length, width, layers, STEPS), operations, args.peer_python)


if __name__ == "__main__":
    main()
