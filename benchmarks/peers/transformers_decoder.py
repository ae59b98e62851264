"""GPT-2 and Llama in transformers, in float32, with its cache and PyTorch's fused attention."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

Job = dict[str, Any]


def _open(name: str) -> tuple[Any, Any]:
    model = AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="sdpa"
    )
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return model.eval(), tokenizer


def _generate(model: Any, tokenizer: Any, texts: list[str], tokens: int, **options: Any) -> Any:
    inputs = tokenizer(texts, return_tensors="pt", padding=True)
    found = model.generate(
        **inputs, max_new_tokens=tokens, pad_token_id=tokenizer.pad_token_id, **options
    )
    return found[:, inputs["input_ids"].shape[1] :]


def outputs(job: Job) -> Job:
    """Of each text alone: its tokens, some of its logits, and a prompt's greedy tokens."""
    for name, path in job["checkpoints"].items():
        model, tokenizer = _open(name)
        ids = tokenizer(job["texts"])["input_ids"]
        logits = [model(torch.tensor([row])).logits[0, :, :: job["stride"]] for row in ids]
        greedy = [
            _generate(model, tokenizer, [text], job["tokens"], do_sample=False)[0].tolist()
            for text in job["prompts"]
        ]
        tokens = json.dumps({"ids": ids, "greedy": greedy})
        np.savez_compressed(path, logits=torch.cat(logits).numpy(), tokens=tokens)
    return {}


def perplexity(job: Job) -> Job:
    """Each text between its start and end tokens, in windows that overlap by half."""
    model, tokenizer = _open(job["name"])
    ids = tokenizer(job["text"], add_special_tokens=False)["input_ids"]
    ids = torch.tensor([tokenizer.bos_token_id, *ids, tokenizer.eos_token_id])
    window, total, done = job["window"], 0.0, 1
    for start in range(0, len(ids), window // 2):
        part = ids[start : start + window + 1]
        new = start + len(part) - done
        logits = model(part[None, :-1], use_cache=False, logits_to_keep=new).logits[0]
        total += torch.nn.functional.cross_entropy(logits, part[-new:], reduction="sum").item()
        if (done := done + new) == len(ids):
            break
    return {"perplexity": np.exp(total / (done - 1)), "tokens": done - 1}


def speed(job: Job) -> Job:
    """The best time for each batch of prompts, after a first short call."""
    model, tokenizer = _open(job["name"])
    seconds = []
    for texts in job["batches"]:
        times = []
        for tokens in [2] + [job["tokens"]] * job["rounds"]:
            started = time.perf_counter()
            _generate(model, tokenizer, texts, tokens, do_sample=False, eos_token_id=None)
            times.append(time.perf_counter() - started)
        seconds.append(min(times[1:]))
    return {"seconds": seconds}


def command(job: Job) -> Job:
    model, tokenizer = _open(job["name"])
    found = _generate(model, tokenizer, job["texts"], job["tokens"], do_sample=False)
    return {"texts": tokenizer.batch_decode(found)}


def _bytes_tokenizer(texts: list[str]) -> Any:
    tokenizer, end = Tokenizer(models.BPE()), "<|endoftext|>"
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=300, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=end, eos_token=end)


def _metaspace_tokenizer(texts: list[str]) -> Any:
    """As Llama 2's: it puts <s> first, and spells a rare character in bytes."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    first = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=340, special_tokens=first, show_progress=False)
    learner.train_from_iterator(filter(str.isascii, texts), trainer)
    model = json.loads(learner.to_str())["model"]
    merges = list(map(tuple, model["merges"]))
    tokenizer = transformers.LlamaTokenizer(vocab=model["vocab"], merges=merges)
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", pair="<s> $A <s> $B", special_tokens=[("<s>", 1)]
    )
    tokenizer.chat_template = "{% for m in messages %}{{ m['content'] }}{% endfor %}"
    return tokenizer


def tiny(job: Job) -> Job:
    """Checkpoints with random weights, which are large enough for every part to matter."""
    for folder, recipe in job["checkpoints"].items():
        torch.manual_seed(0)
        make = _metaspace_tokenizer if recipe.get("metaspace") else _bytes_tokenizer
        (tokenizer := make(job["texts"])).save_pretrained(folder)
        ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
        settings = {"vocab_size": len(tokenizer)} | ends | recipe["settings"]
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**settings))
        for weight in model.parameters():
            weight.add_(0.3 * torch.randn_like(weight))
        model = model.to(getattr(torch, recipe.get("dtype", "float32")))
        model.save_pretrained(folder, max_shard_size=recipe.get("shard", "1GB"))
    return {}


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    parts = {part.__name__: part for part in (outputs, perplexity, speed, command, tiny)}
    with torch.inference_mode():
        result = parts[sys.argv[1]](json.loads(Path(sys.argv[2]).read_bytes()))
    print(json.dumps({"version": transformers.__version__, **result}))
