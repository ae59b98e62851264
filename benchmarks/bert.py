"""BERT beside transformers: equal tokens and outputs, exports that it loads, and speed.

`reference` writes what transformers gives for the smallest checkpoint, for the tests.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.launching import ROOT, peer, wordlab
from wordlab import load
from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.tasks.pretrained.checkpoints import Pretrained
from wordlab.research.tasks.pretrained.inference import Reader
from wordlab.research.tasks.pretrained.pooling import Pooling
from wordlab.research.train import devices

SMALLEST, MINI_LM = "google/bert_uncased_L-2_H-128_A-2", "sentence-transformers/all-MiniLM-L6-v2"
CHECKPOINTS = [
    SMALLEST,
    *(f"google-bert/bert-base-{kind}" for kind in ("uncased", "cased", "multilingual-cased")),
    MINI_LM,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]
SCRIPTS = [
    "The capital of France is [MASK].",
    "Über die Straße läuft ein Hündchen; naïve café, İstanbul, ǅ, ﬁn.",
    "Все люди рождаются свободными и равными в своем достоинстве и правах.",
    "Όλοι οι άνθρωποι γεννιούνται ελεύθεροι. ΟΔΥΣΣΕΑΣ",
    "人人生而自由，在尊严和权利上一律平等。",
    "すべての人間は、生まれながらにして自由であり、ｶﾀｶﾅ。",
    "모든 인간은 태어날 때부터 자유로우며 그 존엄과 권리에 있어 동등하다.",
    "يولد جميع الناس أحرارًا متساوين في الكرامة والحقوق.",
    "सभी मनुष्यों को गौरव और अधिकारों के मामले में जन्मजात स्वतन्त्रता प्राप्त है।",
    "เราทั้งหลายเกิดมามีอิสระ כל בני אדם נולדו בני חורין",
    "tabs\tand\nlines, a\u00a0space, zero\u200bwidth, \x07bell, 😀👍🏽 don't $3.50",
    "x" * 120,
]
"""Mostly the first article of the Universal Declaration of Human Rights, and awkward typing."""
LIMIT = 48
REFERENCE = ROOT / "tests/fixtures/bert/transformers.npz"
REFERENCE_STRIDE = 509
"""The reference keeps the logits of every so many words."""


def _real_texts() -> list[str]:
    """The Wikipedia sample quotes names in dozens of scripts."""
    paragraphs = [document.text for document in TextSource("wikipedia").documents()]
    return paragraphs[: len(paragraphs) // 2 * 2] + SCRIPTS


def _theirs(name: str, bert: Pretrained, texts: list[str], python: str) -> tuple[Any, Any]:
    job = {"texts": texts, "firsts": SCRIPTS[::2], "seconds": SCRIPTS[1::2], "limit": LIMIT}
    job |= {"words": "words" in bert.weights, "classes": bool(bert.classes)}
    job["vectors"] = bert.pooling != Pooling()
    with TemporaryDirectory() as scratch:
        given, out = Path(scratch, "job.json"), Path(scratch, "out.npz")
        given.write_text(json.dumps(job))
        ids = peer("transformers_bert", "outputs", name, given, out, python=python).result
        return ids, dict(np.load(out))


def _compare(name: str, bert: Pretrained, texts: list[str], python: str) -> bool:
    ids, theirs = _theirs(name, bert, texts, python)
    singles = bert.pieces.encode([texts], 10**6)[0]
    pairs = bert.pieces.encode([texts[::2], texts[1::2]], LIMIT)[0]
    rows = zip(singles + pairs, ids["ids"] + ids["pair_ids"], strict=True)
    unequal = sum(ours[:, 0].tolist() != other for ours, other in rows)

    reader, inputs = Reader(bert), bert.pieces.encode([SCRIPTS[::2], SCRIPTS[1::2]], LIMIT)[0]
    states = np.concatenate([own for _, own in sorted(reader.states(inputs))])
    ours = {
        "states": lambda: states,
        "logits": lambda: np.stack(list(reader.head("word_logits", list(states)))),
        "probabilities": lambda: reader.probabilities(inputs),
        "vectors": lambda: reader.embed(texts[-64:])[0],
    }
    gaps = {k: np.max(abs(ours[k]() - value) / (1 + abs(value))) for k, value in theirs.items()}
    listed = ", ".join(f"{kind} {gap:.1e}" for kind, gap in gaps.items())
    print(f"{name}: {unequal} of {len(singles + pairs):,} texts and pairs differ; {listed}")
    return not unequal and max(gaps.values()) <= 1e-4


def parity(names: list[str], python: str) -> None:
    """A gap is the largest |ours - theirs| / (1 + |theirs|)."""
    texts = _real_texts()
    if not all([_compare(name, Pretrained.read(name), texts, python) for name in names]):  # noqa: C419
        sys.exit("wordlab and transformers disagree.")


def export(python: str) -> None:
    """What transformers computes from an exported folder, beside what the run itself does."""
    texts, agreed = _real_texts()[-200:], []
    with TemporaryDirectory() as scratch:
        table = Path(scratch, "few.csv")
        pd.DataFrame(TextSource("wikipedia_topics").documents())[::4].to_csv(table)
        runs = {
            "scratch": ("--pretrain-steps", 10, "--epochs", 0),
            "continued": ("--checkpoint", SMALLEST, "--pretrain-steps", 10, "--epochs", 0),
            "classifier": ("--checkpoint", MINI_LM, "--epochs", 1, "--max-length", 48),
        }
        for name, flags in runs.items():
            wordlab("bert", "--data", table, *flags, out=(out := Path(scratch, name)))
            agreed.append(_compare(str(out / "export"), load(out)._reader.bert, texts, python))
    if not all(agreed):
        sys.exit("An export differs from its run.")


def reference(python: str) -> None:
    ids, theirs = _theirs(SMALLEST, Pretrained.read(SMALLEST), SCRIPTS, python)
    about = {"checkpoint": SMALLEST, "texts": SCRIPTS, "limit": LIMIT, "stride": REFERENCE_STRIDE}
    logits = theirs["logits"][:, ::REFERENCE_STRIDE]
    np.savez_compressed(
        REFERENCE, about=json.dumps(about | ids), states=theirs["states"], logits=logits
    )


def speed(python: str, documents: int) -> None:
    """From texts to vectors, in alternating rounds. wordlab's first round includes compiling."""
    texts = [document.text for document in TextSource("ag_news").documents()][:documents]
    reader, ratios = Reader(Pretrained.read(MINI_LM)), []
    with TemporaryDirectory() as scratch:
        (job := Path(scratch, "job.json")).write_text(json.dumps({"texts": texts}))
        for _ in range(3):
            started = time.perf_counter()
            reader.embed(texts)
            ours = time.perf_counter() - started
            theirs = peer("transformers_bert", "speed", MINI_LM, job, python=python).result
            ratios.append(theirs["seconds"] / ours)
            print(
                f"Documents a second: wordlab {len(texts) / ours:.1f},"
                f" PyTorch {theirs['version']} {len(texts) / theirs['seconds']:.1f}"
            )
    print(f"wordlab is {median(ratios):.2f} times as fast")


def sst2() -> None:
    run = wordlab("bert", "--checkpoint", CHECKPOINTS[1], "--data", "sst2")
    print(run.result["metrics"], f"{run.seconds / 60:.1f} minutes, {run.gigabytes:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ("parity", "export", "reference", "speed", "sst2")
    parser.add_argument("part", nargs="?", choices=parts, default="parity")
    parser.add_argument("--checkpoints", nargs="+", default=CHECKPOINTS)
    parser.add_argument("--documents", type=int, default=7600, help="how many `speed` embeds")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with transformers")
    args = parser.parse_args()
    with devices.using("cpu"):
        {
            "parity": lambda: parity(args.checkpoints, args.peer_python),
            "export": lambda: export(args.peer_python),
            "reference": lambda: reference(args.peer_python),
            "speed": lambda: speed(args.peer_python, args.documents),
            "sst2": sst2,
        }[args.part]()


if __name__ == "__main__":
    main()
