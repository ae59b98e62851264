"""How well and how fast near copies are found.

planted   edited copies among real texts: the share that is found, and the precision of the pairs
scaling   CPU time for 20,000 and 200,000 rows, with shared passages, also of very repetitive kinds
"""

import argparse
import random
import time
from collections.abc import Callable

import numpy as np
from sklearn.metrics.cluster import pair_confusion_matrix

from benchmarks.classifier_cases import CASES
from wordlab.research.data.text.copies import copy_groups
from wordlab.research.data.text.passages import with_shared_passages

HEADER = (
    "This message came through the contact form of our web site. Do not reply to it directly, and"
    " treat all that it says as confidential, as the rules for the data of our customers demand.\n"
)
EDITS: dict[str, Callable[[list[str], int], list[str]]] = {
    "drop": lambda words, at: words[:at] + words[at + 1 :],
    "add": lambda words, at: [*words[:at], "really", *words[at:]],
    "swap": lambda words, at: words[:at] + words[at : at + 2][::-1] + words[at + 2 :],
    "typo": lambda words, at: [*words[:at], words[at][:-1] + "q", *words[at + 1 :]],
    "prefix": lambda words, at: ["Please", "see:", *words],
    "cut": lambda words, at: words[: len(words) * 3 // 4 + 1],
}


def edited(text: str, edit: str, rng: random.Random) -> str:
    words = text.split()
    return " ".join(EDITS[edit](words, rng.randrange(len(words))))


def planted(name: str, header: str) -> str:
    rng = random.Random(0)
    texts = list(dict.fromkeys(CASES[name]()[0].texts))
    texts = rng.sample(texts, min(len(texts), 5000))
    origins = np.arange(1200)
    edits = np.resize(list(EDITS), len(origins))
    copies = [edited(texts[row], edit, rng) for row, edit in zip(origins, edits, strict=True)]
    groups = copy_groups(header + text for text in texts + copies)
    found = groups[origins] == groups[len(texts) :]
    (_, wrong), (_, right) = pair_confusion_matrix(np.r_[: len(texts), origins], groups)
    recalls = "  ".join(f"{edit} {found[edits == edit].mean():.2f}" for edit in EDITS)
    return f"precision {right / (right + wrong):.3f}  recall {found.mean():.3f}  {recalls}"


def scaling(rows: int) -> None:
    rng, texts = random.Random(0), CASES["banking77"]()[0].texts
    long = " ".join(texts[::2500])
    kinds: dict[str, Callable[[], str]] = {
        "two requests": lambda: " ".join(rng.sample(texts, 2)),
        "under a header": lambda: HEADER + " ".join(rng.sample(texts, 2)),
        "one family": lambda: edited(long, "drop", rng) + " " + "".join(rng.sample("abcdefgh", 8)),
        "four words": lambda: " ".join(rng.choices(["yes", "no", "up", "down"], k=12)),
    }
    for kind, draw in kinds.items():
        drawn, start = [draw() for _ in range(rows)], time.process_time()
        groups = with_shared_passages(copy_groups(drawn), drawn)
        sizes, seconds = np.unique(groups, return_counts=True)[1], time.process_time() - start
        print(
            f"{rows:,} rows, {kind}: {seconds:.1f} s, {len(sizes):,} groups, up to {max(sizes):,}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["planted", "scaling"])
    parser.add_argument("--cases", nargs="+", default=["sst2", "ag_news", "banking77"])
    arguments = parser.parse_args()
    if arguments.what == "scaling":
        scaling(20_000)
        scaling(200_000)
    else:
        for case in arguments.cases:
            print(f"{case:24}", planted(case, ""))
            print(f"{case + ', with a header':24}", planted(case, HEADER))
