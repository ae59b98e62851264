"""How often the classifier's interval holds the truth, and --min-precision keeps its promise.

A case is DATA:LABELS, and DATA+ has MiniLM's vectors. Each draw labels that many random rows and
trains on them. The truth is measured on all the texts that have no labelled row or copy.
"""

import argparse
import logging
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.classifier import encoding
from benchmarks.classifier_cases import CASES
from wordlab.research.tasks.labelling.inputs.dataset import make_dataset
from wordlab.research.tasks.labelling.learning.estimates import (
    estimate_accuracy,
    gain_with_double,
    in_random_sample,
    of_final_model,
    precision_threshold,
)
from wordlab.research.tasks.labelling.learning.learner import Learner
from wordlab.research.tasks.labelling.learning.methods import GivenLabels
from wordlab.research.tasks.labelling.learning.validation import Validation
from wordlab.research.tasks.labelling.model.training import ClassifierTrainer, EmbeddedCorpus
from wordlab.research.tasks.labelling.reports.scoring import ScoredRows, held_out

MOST_TEXTS, RESAMPLES, PRECISIONS = 8000, 5, (0.8, 0.9, 0.95)
WITHOUT_COPIES = [
    *("ag_news:30", "ag_news:300", "ag_news:1000", "trec:100", "trec:1000", "sst2:60", "sst2:300"),
    *("banking77+:300:25", "nlupp:200:25"),
]
WITH_COPIES = [
    *("ag_news:60:70", "ag_news:300:70", "trec:100:70", "trec:300:70", "sst2:60:60", "sst2:600:60"),
]


def edited(text: str, rng: np.random.Generator) -> str:
    """A word is dropped or added, a letter is dropped, or a prefix is put before it."""
    words = text.split()
    at, kind = rng.integers(len(words)), rng.integers(4)
    changed = [[], ["please", words[at]], [words[at][:-1]], [words[at]]][kind]
    return " ".join(["Update:"] * int(kind == 3) + words[:at] + changed + words[at + 1 :])


@lru_cache(1)
def corpus(name: str, copies: bool) -> tuple[ClassifierTrainer, np.ndarray]:
    """With `copies`, a text has up to three. Also gives the number of each text's original."""
    (texts, labels), rng = CASES[name.rstrip("+")]()[0], np.random.default_rng(0)
    originals = sources = rng.permutation(len(texts))[:MOST_TEXTS]
    rows = [texts[row] for row in originals]
    if copies:
        sources = np.r_[originals, np.repeat(originals, rng.integers(4, size=len(originals)))]
        rows += [edited(texts[row], rng) for row in sources[len(originals) :]]
    several = labels.ndim == 2
    cells = [tuple(map(str, np.flatnonzero(x))) if several else (x,) for x in labels[sources]]
    dataset = make_dataset(rows, cells, several)
    few = dataset.labels._replace(known=np.arange(len(dataset.texts)) < 10)
    embedded = EmbeddedCorpus.of(dataset, encoding(dataset.texts) if "+" in name else None, 0)
    return ClassifierTrainer.prepare(dataset, few, embedded), sources[dataset.bags.first_row]


class Draw(NamedTuple):
    labels: GivenLabels
    validation: Validation
    new: ScoredRows
    """The model's answers for the new texts."""
    with_double: float
    """Their accuracy once the same blend has learnt from twice as many labels."""


def draw(name: str, size: int, copies: bool, seed: int) -> Draw:
    """A text is labelled together with its copies. The folds know only those that are detected."""
    trainer, family = corpus(name, copies)
    truth, inputs = trainer.dataset.labels, trainer.featurized.inputs
    rng = np.random.default_rng([seed, size])
    order = np.argsort(rng.random(family.max() + 1)[family], kind="stable")

    def first(count: int) -> GivenLabels:
        known = np.isin(np.arange(len(order)), order[:count])
        return truth._replace(targets=truth.targets & known[:, None], known=known, random=known)

    labels, doubled = first(size), first(2 * size)
    learner = Learner(inputs, labels)
    trainer = replace(trainer, labels=labels, learner=learner, empty=None)
    blend, validation = trainer.cross_validate(seed)
    assert validation
    new = np.unique(family, return_index=True)[1]
    new = new[~np.isin(family[new], family[doubled.known])]
    now, later = (
        ScoredRows(new, truth.targets[new], 0 * new, *blend.decide(probabilities[new]))
        for model in (learner.train(blend), Learner(inputs, doubled).train(blend))
        for probabilities in [model.probabilities(inputs)]
    )
    return Draw(labels, validation, now, float(later.correct.mean()))


def _promise(sample: ScoredRows, new: ScoredRows, precision: float) -> tuple[float, bool]:
    """The share of the new texts that is labelled, and whether they are as precise as asked."""
    threshold = precision_threshold(sample.confidence, sample.correct, precision).threshold
    labelled = new.confidence >= threshold
    return labelled.mean(), not labelled.any() or new.correct[labelled].mean() >= precision


def measure(one: Draw, rng: np.random.Generator) -> dict[str, float]:
    """The resampled samples are of the final model's own scores, so they test the search alone."""
    labels, validation, new, with_double = one
    truth, found = new.correct.mean(), dict[str, float]()
    if estimate := estimate_accuracy(validation, labels):
        found |= {"held": estimate.low <= truth <= estimate.high, "truth": truth}
        found |= {"estimate": estimate.value, "width": estimate.high - estimate.low}
    if gain := gain_with_double(validation, labels):
        found["forecast held"] = gain[0] <= with_double - truth <= gain[1]
    sample = held_out(validation, labels).part(in_random_sample(validation, labels))
    if labels.multi_label:
        f1 = of_final_model(sample.f1_intervals()["micro_f1"], float(validation.train_share))
        found["micro-F1 held"] = f1.low <= new.f1_scores()["micro_f1"] <= f1.high
    others = list(map(new.part, rng.integers(len(new.texts), size=(RESAMPLES, len(sample.texts)))))
    for precision in PRECISIONS:
        share, kept = _promise(sample, new, precision)
        found |= {f"labelled at {precision}": share, f"kept at {precision}": kept}
    again = [_promise(other, new, precision)[1] for other in others for precision in PRECISIONS]
    return found | {"kept, resampled": float(np.mean(again))}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--cases", nargs="+", help="each may end in :DRAWS")
    parser.add_argument("--copies", action="store_true", help="plant edited copies")
    parser.add_argument("--draws", type=int, default=50)
    args = parser.parse_args()
    logging.getLogger("wordlab").setLevel(logging.ERROR)
    rows = []
    for case in args.cases or (WITH_COPIES if args.copies else WITHOUT_COPIES):
        name, size, draws = [*case.split(":"), args.draws][:3]
        for seed in range(int(draws)):
            one = draw(name, int(size), args.copies, seed)
            rows.append({"case": case, **measure(one, np.random.default_rng(seed))})
    table = pd.DataFrame(rows).set_index("case").astype(float)
    means = table.groupby("case", sort=False).mean()
    means.loc[f"all {len(table)} draws"] = table.mean()
    print(means.round(3).to_string())


if __name__ == "__main__":
    main()
