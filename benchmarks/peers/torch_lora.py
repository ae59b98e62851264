"""Time a LoRA step of distilgpt2 in PEFT: ROWS WINDOW RANK STEPS."""

import json
import statistics
import sys
import time

import peft
import torch
from torch import nn
from transformers import AutoModelForCausalLM


def main() -> None:
    torch.set_flush_denormal(True)  # as XLA does
    rows, window, rank, steps = map(int, sys.argv[1:])
    model = AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2",
        dtype=torch.float32,
        attn_implementation="sdpa",
        activation_function="gelu_pytorch_tanh",  # the same function in one kernel
        use_cache=False,
        **dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0),
    )
    targets = ["c_attn", "c_proj", "c_fc"]
    config = peft.LoraConfig(r=rank, lora_alpha=16, target_modules=targets, fan_in_fan_out=True)
    model = peft.get_peft_model(model, config).train()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, 1e-3, weight_decay=0.01, fused=True)
    tokens = torch.randint(model.config.vocab_size, (rows, window + 1))

    seconds = []
    for _ in range(steps + 3):
        started = time.perf_counter()
        logits = model(input_ids=tokens[:, :-1]).logits
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        seconds.append(time.perf_counter() - started)
    version = f"{torch.__version__} with PEFT {peft.__version__}"
    print(json.dumps({"version": version, "seconds": statistics.median(seconds[3:])}))


if __name__ == "__main__":
    main()
