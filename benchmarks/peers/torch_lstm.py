"""Time a training step of PyTorch's nn.LSTM: ROWS LENGTH WIDTH LAYERS STEPS."""

import json
import statistics
import sys
import time

import torch
from torch import nn


def main() -> None:
    torch.set_flush_denormal(True)  # as XLA does
    rows, length, width, layers, steps = map(int, sys.argv[1:])
    model = nn.LSTM(width, width, layers)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    inputs = torch.randn(length, rows, width)
    seconds = []
    for _ in range(steps + 3):
        started = time.perf_counter()
        optimizer.zero_grad()
        model(inputs)[0].square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        seconds.append(time.perf_counter() - started)
    print(json.dumps({"version": torch.__version__, "seconds": statistics.median(seconds[3:])}))


if __name__ == "__main__":
    main()
