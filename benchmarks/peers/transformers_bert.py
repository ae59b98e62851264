"""BERT in transformers and PyTorch: `outputs NAME JOB.json OUT.npz` or `speed NAME JOB.json`."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers import (
    AutoModel,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

BATCH = 32


def outputs(name: str, job: dict, out: str) -> dict:
    tokenizer = AutoTokenizer.from_pretrained(name)
    columns = [job["firsts"], job["seconds"]]
    batch = tokenizer(*columns, padding=True, truncation=True, max_length=job["limit"])
    batch = {key: torch.tensor(value) for key, value in batch.items()}
    real = batch["attention_mask"].bool()
    found = {"states": AutoModel.from_pretrained(name)(**batch).last_hidden_state[real]}
    if job["words"]:
        found["logits"] = AutoModelForMaskedLM.from_pretrained(name)(**batch).logits[real]
    if job["classes"]:
        classifier = AutoModelForSequenceClassification.from_pretrained(name)
        found["probabilities"] = classifier(**batch).logits.softmax(dim=-1)
    if job["vectors"]:
        from sentence_transformers import SentenceTransformer

        found["vectors"] = SentenceTransformer(name).encode(job["texts"][-64:])
    np.savez(out, **{key: np.asarray(value) for key, value in found.items()})  # type: ignore[arg-type]
    halves = job["texts"][::2], job["texts"][1::2]
    return {
        "version": transformers.__version__,
        "ids": tokenizer(job["texts"]).input_ids,
        "pair_ids": tokenizer(*halves, truncation=True, max_length=job["limit"]).input_ids,
    }


def speed(name: str, job: dict) -> dict:
    """From texts to mean vectors, in batches sorted by their number of tokens."""
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    started = time.perf_counter()
    rows = sorted(tokenizer(job["texts"], truncation=True, max_length=256).input_ids, key=len)
    for start in range(0, len(rows), BATCH):
        batch = tokenizer.pad({"input_ids": rows[start : start + BATCH]}, return_tensors="pt")
        states = model(**batch).last_hidden_state * batch["attention_mask"][..., None]
        torch.nn.functional.normalize(states.sum(dim=1))
    return {"version": torch.__version__, "seconds": time.perf_counter() - started}


if __name__ == "__main__":
    part, name, job, *rest = sys.argv[1:]
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with torch.inference_mode():
        task = outputs if part == "outputs" else speed
        print(json.dumps(task(name, json.loads(Path(job).read_bytes()), *rest)))
