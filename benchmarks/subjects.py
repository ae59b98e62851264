"""How often a withheld class is found among new texts, and how often an alarm is false.

withheld  the old texts lack a class. It is found if a group is mostly of it, and has a third of it
clean     old and new texts are drawn alike, so any group is a false alarm
grown     a known class has up to twice the withheld one's rows; any group is a false alarm
two       two classes are withheld, and each should be exactly one group

The rules were tuned on every other class, with other seeds. These draws take the rest, or any
class where there are under ten.
"""

import argparse
from collections import Counter

import numpy as np

from benchmarks import keyword_cases
from benchmarks.classifier_cases import CASES
from wordlab.research.tasks.labelling.features.encoder import read_encoder
from wordlab.research.tasks.labelling.monitoring.subjects import Encode, new_subjects
from wordlab.research.tasks.pretrained.cache import cached_vectors
from wordlab.research.tasks.pretrained.inference import Reader

KINDS = {"withheld": 1, "clean": 0, "grown": 1, "two": 2}
"""How many classes each kind of draw picks."""


def corpus(name: str) -> tuple[np.ndarray, np.ndarray]:
    if name in CASES:
        pairs = [pair for split in CASES[name]() for pair in zip(*split, strict=True)]
    else:
        pairs = [document[:2] for document in keyword_cases.CASES[name]()[0]]
    texts, labels = zip(*dict(pairs).items(), strict=True)
    return np.array(texts, object), np.unique(labels, return_inverse=True)[1]


def encoding(name: str, texts: np.ndarray) -> Encode:
    reader = Reader(read_encoder(name, 128))
    vector_of = dict(zip(texts, cached_vectors(reader, texts.tolist()), strict=True))
    return lambda old, new: np.stack(
        [vector_of[x] if x in vector_of else reader.embed([x])[0][0] for x in old + new]
    )


def draw(
    labels: np.ndarray, kind: str, seed: int, args: argparse.Namespace
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The old rows, the new rows, and the picked classes."""
    rng, classes = np.random.default_rng([seed, list(KINDS).index(kind)]), np.unique(labels)
    picked = rng.choice(classes[1::2] if len(classes) > 9 else classes, KINDS[kind], replace=False)
    order, size = rng.permutation(len(labels)), round(args.share * args.new)
    added, kept = [], []
    for own in (order[labels[order] == label] for label in picked):
        known = round(len(own) * args.old / len(labels)) * (kind == "grown")
        kept += own[:known].tolist()
        added += own[known:][: size * (1 + (kind == "grown"))].tolist()
    rest = order[~np.isin(labels[order], picked)].tolist()
    return (
        np.array((kept + rest[args.new :])[: args.old]),
        np.array((added + rest)[: args.new]),
        picked,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--cases", nargs="+", default=["banking77", "clinc150"])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument(
        "--encoder", default="sentence-transformers/all-MiniLM-L6-v2", help="or none"
    )
    for flag, default in ("draws", 100), ("old", 4000), ("new", 1000), ("share", 0.05), ("seed", 0):
        parser.add_argument(f"--{flag}", type=type(default), default=default)
    args = parser.parse_args()
    for name in args.cases:
        texts, labels = corpus(name)
        encode = None if args.encoder == "none" else encoding(args.encoder, texts)
        for kind in args.kinds:
            counts = Counter[str]()
            for seed in range(args.seed, args.seed + args.draws):
                old, new, picked = draw(labels, kind, seed, args)
                found = new_subjects(list(texts[old]), labels[old], list(texts[new]), encode)
                picked = picked[: KINDS[kind] * (kind != "grown")]
                truth = labels[new][:, None] == picked
                hits = np.reshape(
                    [truth[s.rows].sum(axis=0) for s in found], (len(found), len(picked))
                )
                mostly = 2 * hits > np.array([len(s.rows) for s in found])[:, None]
                counts["false alarm"] += not mostly.any(axis=1).all()
                if len(picked):
                    every = (mostly & (3 * hits >= truth.sum(axis=0))).any(axis=0).all()
                    counts["found"] += every
                    counts["as one group each"] += every and mostly.sum() == len(picked)
                    counts["of its rows"] += (hits * mostly).sum() / truth.sum()
            shown = ", ".join(f"{what} {count / args.draws:.2f}" for what, count in counts.items())
            print(f"{name:10} {kind:9} {shown}", flush=True)


if __name__ == "__main__":
    main()
