"""How often the intervals of --shares hold the true shares, and how narrow they are.

A case is DATA:LABELS, and DATA+ has MiniLM's vectors. Each draw labels that many random rows, and
cross-validates and trains on them anew. A cell is one class in one case, or in one of its groups.
The groups differ in their errors and their shares: they are the shortest tenth of the texts, the
next three tenths, and the rest.
"""

import argparse
import logging
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.classifier import encoding
from benchmarks.classifier_cases import CASES
from benchmarks.promises import edited
from wordlab.research.tasks.labelling.inputs.dataset import make_dataset
from wordlab.research.tasks.labelling.learning.learner import Learner
from wordlab.research.tasks.labelling.model.training import ClassifierTrainer, EmbeddedCorpus
from wordlab.research.tasks.labelling.shares.census import Census, take_census
from wordlab.research.tasks.labelling.shares.estimation import estimate_shares

TEXTS, TERMS, RARE = 3000, 3000, 0.03
USUAL = ["ag_news+:60", "ag_news+:200", "unequal+:200", "trec:60", "trec:1000", "nlupp:200"]


@lru_cache(1)
def corpus(name: str, copies: bool) -> ClassifierTrainer:
    """With `copies`, a few texts fill many rows, of which a third are edited."""
    (texts, labels), rng = CASES[name.rstrip("+")]()[0], np.random.default_rng(0)
    sources = rng.permutation(len(texts))[:TEXTS]
    rows = [texts[row] for row in sources]
    if copies:
        again = np.repeat(sources, rng.zipf(2.2, len(sources)).clip(max=500) - 1)
        rows += [texts[row] if rng.integers(3) else edited(texts[row], rng) for row in again]
        sources = np.r_[sources, again]
    several = labels.ndim == 2
    cells = [tuple(map(str, np.flatnonzero(x))) if several else (x,) for x in labels[sources]]
    dataset = make_dataset(rows, cells, several)
    few = dataset.labels._replace(known=np.arange(len(dataset.texts)) < 10)
    encoded = encoding(dataset.texts) if "+" in name else None
    return ClassifierTrainer.prepare(dataset, few, EmbeddedCorpus.of(dataset, encoded, 0, TERMS))


def draw(trainer: ClassifierTrainer, size: int, seed: int) -> Census:
    """The labels are only assumed to be random, so a sample can be refused."""
    dataset, truth = trainer.dataset, trainer.dataset.labels
    drawn = np.random.default_rng([seed, size]).choice(dataset.text_of_row, size, replace=False)
    known = np.isin(np.arange(len(dataset.texts)), drawn)
    labels = truth._replace(targets=truth.targets & known[:, None], known=known, random=known)
    sampled = replace(dataset, labels=labels, assumed_random=True, votes=0 * dataset.votes)
    vars(sampled)["copy_group"] = dataset.copy_group  # found once
    learner = Learner(trainer.featurized.inputs, labels, trainer.featurized.vectors)
    trainer = replace(trainer, dataset=sampled, labels=labels, learner=learner, empty=None)
    blend, validation = trainer.cross_validate(seed)
    predictions = trainer.train(blend).predict(trainer.featurized, with_reasons=False)
    return take_census(sampled, predictions, validation)


def measure(census: Census, truth: np.ndarray, group: np.ndarray) -> pd.DataFrame:
    """A line for each cell that has an interval. `truth` has each row's labels."""
    shares, lines = estimate_shares(census, group), []
    for number in np.flatnonzero(np.isfinite(shares.share[:, 0])):
        true = truth[group == number].mean(axis=0)
        drawn = np.unique(census.unit_of_row[(group == number) & census.labelled], True)[1]
        sample = truth[(group == number) & census.labelled][drawn]
        alone, n, z = sample.mean(axis=0), len(sample), stats.norm.ppf(0.975)
        low, high = shares.low[number], shares.high[number]
        columns = {
            "cell": number * len(true) + np.arange(len(true)),
            "rare": true < RARE,
            "held": (low <= true) & (true <= high),
            "width": high - low,
            "Wilson": 2 * z * np.sqrt(alone * (1 - alone) * n + z**2 / 4) / (n + z**2),
            "error": abs(shares.share[number] - true),
            "of counts": abs(shares.predicted[number] - true),
            "of labels": abs(alone - true),
        }
        lines.append(pd.DataFrame(columns))
    return pd.concat(lines) if lines else pd.DataFrame()


def summary(lines: pd.DataFrame) -> dict[str, float]:
    return {
        "held": lines.held.mean(),
        "rare held": lines.held[lines.rare].mean(),
        "worst cell": lines.groupby("cell").held.mean().min(),
        "width / Wilson's": lines.width.mean() / lines.Wilson.mean(),
        **lines[["error", "of counts", "of labels"]].mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--cases", nargs="+", default=USUAL, help="each may end in :DRAWS")
    parser.add_argument("--copies", action="store_true", help="plant copies and edited copies")
    parser.add_argument("--draws", type=int, default=400)
    args = parser.parse_args()
    logging.getLogger("wordlab").setLevel(logging.ERROR)
    results = {}
    for case in args.cases:
        name, size, draws = [*case.split(":"), args.draws][:3]
        dataset = (trainer := corpus(name, args.copies)).dataset
        truth, lengths = dataset.labels.targets[dataset.text_of_row], list(map(len, dataset.rows))
        groups = np.digitize(lengths, np.quantile(lengths, [0.1, 0.4]))
        censuses = [draw(trainer, int(size), seed) for seed in range(int(draws))]
        refused = np.mean([not census.draws.any() for census in censuses])
        for kind, group in {"all rows": 0 * groups, "by group": groups}.items():
            lines = pd.concat([measure(census, truth, group) for census in censuses])
            results[case, kind] = summary(lines.infer_objects()) | {"refused": refused}
    print(pd.DataFrame(results).T.round(4).to_string())


if __name__ == "__main__":
    main()
