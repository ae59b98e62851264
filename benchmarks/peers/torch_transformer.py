"""Time Transformer-tiny's training step in PyTorch: ROWS LENGTH VOCABULARY STEPS."""

import json
import statistics
import sys
import time
import warnings

import torch
from torch import nn


def main() -> None:
    torch.set_flush_denormal(True)  # as XLA does
    warnings.filterwarnings("ignore", "enable_nested_tensor")  # a fast path of inference only
    rows, length, vocabulary, steps = map(int, sys.argv[1:])
    embed, drop = nn.Embedding(vocabulary, 128), nn.Dropout(0.3)
    nn.init.normal_(embed.weight, std=128**-0.5)
    model = nn.Transformer(128, 4, 4, 4, 256, dropout=0.3, batch_first=True, norm_first=True)
    for layer in (*model.encoder.layers, *model.decoder.layers):  # keep the residual dropout only
        layer.dropout = nn.Identity()
    for module in model.modules():
        if isinstance(module, nn.MultiheadAttention):
            module.dropout = 0.0
    weights = [*embed.parameters(), *model.parameters()]
    optimizer = torch.optim.AdamW(weights, 1e-3, betas=(0.9, 0.98), fused=True)
    source, target = torch.randint(2, vocabulary, (2, rows, length))
    positions = torch.randn(length, 128)
    future = torch.ones(length, length, dtype=torch.bool).triu(1)

    seconds = []
    for _ in range(steps + 3):
        started = time.perf_counter()
        inputs = (drop(embed(x) * 128**0.5 + positions) for x in (source, target.roll(1, 1)))
        features = model(
            *inputs,
            tgt_mask=future,
            tgt_is_causal=True,
            src_key_padding_mask=source == 0,
            memory_key_padding_mask=source == 0,
        )
        logits = features.flatten(0, 1) @ embed.weight.T
        loss = nn.functional.cross_entropy(
            logits, target.flatten(), ignore_index=0, label_smoothing=0.1
        )
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        seconds.append(time.perf_counter() - started)
    print(json.dumps({"version": torch.__version__, "seconds": statistics.median(seconds[3:])}))


if __name__ == "__main__":
    main()
