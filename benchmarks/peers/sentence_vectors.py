"""Time MiniLM's sentence vectors: `SIDE TEXTS.json`, where SIDE is torch, onnx or onnx-int8."""

import json
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np

BATCH = 32


def _sentence_transformers() -> Callable[[list[str]], object]:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    return lambda texts: model.encode(texts, batch_size=BATCH)


def _onnx_runtime(file: str) -> Callable[[list[str]], object]:
    """In batches that are sorted by their number of tokens."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    session = InferenceSession(hf_hub_download(name, file))
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)

    def batch(rows: list[list[int]]) -> np.ndarray:
        ids = np.array([row + [0] * (len(rows[-1]) - len(row)) for row in rows], np.int64)
        mask = np.sign(ids)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        sums = np.einsum("bt,btd->bd", mask.astype(np.float32), session.run(None, inputs)[0])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def embed(texts: list[str]) -> object:
        rows = sorted((text.ids for text in tokenizer.encode_batch(texts)), key=len)
        return [batch(rows[start : start + BATCH]) for start in range(0, len(rows), BATCH)]

    return embed


def main(side: str, path: str) -> None:
    files = {"onnx": "onnx/model.onnx", "onnx-int8": "onnx/model_quantized.onnx"}
    embed = _onnx_runtime(files[side]) if side in files else _sentence_transformers()
    embed((texts := json.loads(Path(path).read_bytes()))[:BATCH])
    started = time.perf_counter()
    embed(texts)
    seconds = time.perf_counter() - started
    package = "onnxruntime" if side in files else "sentence-transformers"
    print(json.dumps({"version": version(package), "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
