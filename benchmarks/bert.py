"""Encoders beside transformers: equal tokens and outputs, exports that it loads, and memory.

`fixtures` has transformers make the tiny checkpoints of the tests, and its outputs for them.
"""

import argparse
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.encoder_outputs import JOB, gaps
from benchmarks.launching import ROOT, measure, peer, wordlab
from wordlab import load, load_checkpoint
from wordlab.data import load as load_data
from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.train import devices

SMALLEST = "google/bert_uncased_L-2_H-128_A-2"
MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MODERN_BERT = "answerdotai/ModernBERT-base"
CHECKPOINTS = [
    MINI_LM,
    "sentence-transformers/all-mpnet-base-v2",
    MULTILINGUAL,
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilbert-base-uncased",
    SST2,
    "dslim/bert-base-NER",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    MODERN_BERT,
]
FIXTURES = ROOT / "tests/fixtures/encoders"

_TOLERANCES = {"ForMaskedLM": 2e-4}
"""Else 1e-4. The logits of words are far larger than the other outputs, and round more coarsely."""
_MODERN_TOLERANCES = {"states": 3e-3, "ForMaskedLM": 4e-3}
"""ModernBERT magnifies rounding: padding alone moves transformers' own states by up to 4e-3."""
_CLASSES = {"id2label": dict(enumerate(["no", "maybe", "yes"]))}
_TAGS = {"id2label": dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]))}
_MODERN: dict[str, Any] = {
    "num_hidden_layers": 3,
    "global_attn_every_n_layers": 2,
    "local_attention": 9,
}
_MODERN |= {"global_rope_theta": 300.0, "local_rope_theta": 20.0}
_MEAN = _CLASSES | {"classifier_pooling": "mean", "classifier_activation": "silu", "mlp_bias": True}
_BIASED = {"attention_bias": True, "norm_bias": True, "classifier_bias": True, "norm_eps": 1e-2}
_TINY = {
    "bert-tagger": ("bert", "ForTokenClassification", _TAGS),
    "bert-scorer": ("bert", "ForSequenceClassification", {"num_labels": 1}),
    "distilbert-masked": ("distilbert", "ForMaskedLM", {}),
    "distilbert-classifier": ("distilbert", "ForSequenceClassification", _CLASSES),
    "roberta-masked": ("roberta", "ForMaskedLM", {"type_vocab_size": 1, "hidden_act": "relu"}),
    "roberta-tagger": ("roberta", "ForTokenClassification", _TAGS | {"layer_norm_eps": 1e-2}),
    "xlm-roberta-classifier": ("xlm-roberta", "ForSequenceClassification", _CLASSES),
    "mpnet-sentences": ("mpnet", "", {}),
    "mpnet-masked": ("mpnet", "ForMaskedLM", {}),
    "modernbert-masked": ("modernbert", "ForMaskedLM", _MODERN | {"classifier_pooling": "mean"}),
    "modernbert-classifier": (
        "modernbert",
        "ForSequenceClassification",
        _MODERN | _MEAN,
    ),
    "modernbert-tagger": ("modernbert", "ForTokenClassification", _MODERN | _TAGS | _BIASED),
}
_MEMORY = """
import resource, sys
from wordlab.research.tasks.pretrained.encoder import load_checkpoint
from wordlab.data import load as load_data
import huggingface_hub._snapshot_download, jax
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
before = peak()
checkpoint = load_checkpoint(sys.argv[1])
print((peak() - before) / sum(x.nbytes for x in jax.tree.leaves(checkpoint.variables)))
"""


def _ask(part: str, job: dict[str, Any], python: str) -> dict[str, Any]:
    with TemporaryDirectory() as scratch:
        (path := Path(scratch, "job.json")).write_text(json.dumps(job))
        return peer("transformers_bert", part, path, python=python).result


def _compare(names: Mapping[str, Any], python: str, folder: Path) -> None:
    """Each name goes to transformers. Its value is our model, or None to load it by that name."""
    corpus = [document.text for document in TextSource("wikipedia").documents()][::5]
    files = {name: folder / f"{name.replace('/', '--')}.npz" for name in names}
    if missing := {name: str(path) for name, path in files.items() if not path.exists()}:
        _ask("outputs", JOB | {"corpus": corpus, "checkpoints": missing}, python)
    agreed = True
    for name, path in files.items():
        found = gaps(names[name] or load_checkpoint(name), dict(np.load(path)), corpus)
        print(f"{name}:", ", ".join(f"{kind} {gap:.2g}" for kind, gap in found.items()), flush=True)
        tolerances = _MODERN_TOLERANCES if name == MODERN_BERT else _TOLERANCES
        agreed &= all(gap <= tolerances.get(kind, 1e-4) for kind, gap in found.items())
    print(f"Tokens were compared on {len(corpus):,} paragraphs too.")
    if not agreed:
        sys.exit("wordlab and transformers disagree.")


def parity(names: list[str], python: str, keep: Path | None) -> None:
    with TemporaryDirectory() as scratch:
        (folder := keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        _compare(dict.fromkeys(names), python, folder)


def export(python: str) -> None:
    """What transformers computes from an exported folder, beside the run or checkpoint itself."""
    with TemporaryDirectory() as scratch:
        table = pd.DataFrame(TextSource("wikipedia_topics").documents())[::4]
        table.assign(score=np.log(table["text"].str.len())).to_csv(data := Path(scratch, "few.csv"))
        runs = {
            "scratch": ("--pretrain-steps", 4, "--epochs", 0),
            "scores": ("--checkpoint", FIXTURES / "roberta-masked", "--label-column", "score"),
        }
        models = {}
        for name, flags in runs.items():
            wordlab("bert", "--data", data, *flags, out=Path(scratch, name))
            models[f"{scratch}/{name}/export"] = load(Path(scratch, name))
        for name in _TINY:
            models[f"{scratch}/{name}"] = checkpoint = load_checkpoint(FIXTURES / name)
            checkpoint.save(Path(scratch, name))
        _compare(models, python, Path(scratch))


def fixtures(python: str, names: list[str] | None) -> None:
    checkpoints = {str(FIXTURES / name): _TINY[name] for name in names or _TINY}
    texts = [*JOB["texts"], *JOB["words"], "query: "]
    _ask("tiny", {"texts": texts, "limit": 126, "checkpoints": checkpoints}, python)
    files = {folder: f"{folder}/transformers.npz" for folder in checkpoints}
    if not names:
        files[SMALLEST] = str(FIXTURES / "smallest_bert.npz")
    _ask("outputs", JOB | {"corpus": [], "checkpoints": files}, python)


def memory(names: list[str]) -> None:
    """On Linux: how far loading raises the peak, after the imports."""
    for name in names:
        print(f"{name}: {float(measure('-c', _MEMORY, name)[0]):.2f} times its weights", flush=True)


def heads() -> None:
    rows = [d for d in TextSource("sst2").documents() if d.split == "validation"]
    found = load_checkpoint(SST2).predict([d.text for d in rows])["predicted_label"].str.lower()
    print(f"{SST2}: accuracy {np.mean(found == [d.label for d in rows]):.3f} on {len(rows)} texts")


def multilingual(names: list[str], pairs: int = 300) -> None:
    """How often a German sentence's nearest English vector is that of its translation."""
    from wordlab.research.data.datasets.benchmarks import multi30k_file
    from wordlab.research.data.io.downloads import data_folder
    from wordlab.research.data.io.textfiles import read_lines

    files = (multi30k_file(data_folder(None), "val", language) for language in ("de", "en"))
    sides = [list(read_lines(path, "utf-8"))[:pairs] for path in files]
    for name in names:
        vectors = map(load_checkpoint(name).embed, sides)
        german, english = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in vectors)
        share = np.mean((german @ english.T).argmax(axis=1) == np.arange(pairs))
        print(f"{name}: {share:.3f} of {pairs}", flush=True)


def fine_tune(checkpoint: str, data: str, *flags: object) -> None:
    run = wordlab("bert", "--checkpoint", checkpoint, "--data", data, *flags)
    print(run.result["metrics"], f"{run.seconds / 60:.1f} minutes, {run.gigabytes:.2f} GB")


def pairs_alone() -> None:
    """The English MiniLM learns to find translations, from Multi30k's 1,014 validation pairs."""
    pairs = load_data("multi30k").validation
    assert pairs
    with TemporaryDirectory() as scratch:
        path = f"{scratch}/pairs.csv"
        pd.DataFrame({"text": pairs.texts, "english": pairs.pairs}).to_csv(path, index=False)
        flags = "--pair-column", "english", "--objective", "similarity", "--epochs", 1
        fine_tune(MINI_LM, path, *flags)


def main() -> None:
    args = argparse.Namespace()
    parts = {
        "parity": lambda: parity(args.checkpoints or CHECKPOINTS, args.peer_python, args.keep),
        "export": lambda: export(args.peer_python),
        "fixtures": lambda: fixtures(args.peer_python, args.checkpoints),
        "memory": lambda: memory(args.checkpoints or CHECKPOINTS),
        "heads": heads,
        "multilingual": lambda: multilingual(
            args.checkpoints or [MULTILINGUAL, "FacebookAI/xlm-roberta-base", MINI_LM]
        ),
        "sst2": lambda: fine_tune("google-bert/bert-base-uncased", "sst2"),
        "stsb": lambda: fine_tune(MINI_LM, "stsb", "--objective", "similarity"),
        "pairs": pairs_alone,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, default="parity")
    parser.add_argument("--checkpoints", nargs="+")
    parser.add_argument("--keep", type=Path, help="a folder that keeps transformers' outputs")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with transformers")
    parser.parse_args(namespace=args)
    with devices.using("cpu"):
        parts[args.part]()


if __name__ == "__main__":
    main()
