"""The tagger's metrics and report: scores by type, and errors in their sentences."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wordlab.research.data.text.copies import copy_groups
from wordlab.research.data.text.passages import with_shared_passages
from wordlab.research.data.text.spans import Entity
from wordlab.research.reporting.intervals import INTERVAL, Proportion, mean_of_seeds
from wordlab.research.reporting.page import Grid, Section, excerpt
from wordlab.research.reporting.plots import curves, series
from wordlab.research.runs.run import Outcome
from wordlab.research.tasks.tagging.corpus import Sentence, TaggedCorpus
from wordlab.research.tasks.tagging.schemes import WORDS, write_tags
from wordlab.research.tasks.tagging.scores import BySentence, score, score_intervals, scores_by_type
from wordlab.research.train.job import Fitted

log = logging.getLogger(__name__)

_ROUGH = 0.2
"""The width of an interval that is worth a remark."""
_EXAMPLES = 12
"""Of each kind of error."""
_CONTEXT = 15
"""Words on either side of an error."""


class Mistake(NamedTuple):
    kind: str
    words: Sequence[str]
    true: list[Entity]
    predicted: list[Entity]


def errors(sentence: Sentence, predicted: Sequence[Entity]) -> Iterator[Mistake]:
    """Wrong entities that overlap each other are one error."""
    true, groups, end = set(sentence.entities), list[list[Entity]](), 0
    for entity in sorted(true.symmetric_difference(predicted)):
        if entity.start >= end:
            groups.append([])
        groups[-1].append(entity)
        end = max(end, entity.end)
    for group in groups:
        missed, extra = [e for e in group if e in true], [e for e in group if e not in true]
        kind = "Wrong type" if len({entity[:2] for entity in group}) == 1 else "Wrong ends"
        kind = "Missed" if not extra else "Not an entity" if not missed else kind
        yield Mistake(kind, sentence.words, missed, extra)


def _error_row(error: Mistake) -> list[str]:
    def text(start: int, end: int) -> str:
        return excerpt(" ".join(error.words[max(start, 0) : end]))

    def named(found: list[Entity]) -> str:
        return "; ".join(f"{label}: {text(start, end)}" for start, end, label in found)

    both = error.true + error.predicted
    start, end = min(e.start for e in both), max(e.end for e in both)
    before = "… " * (start > _CONTEXT) + text(start - _CONTEXT, start)
    after = text(end, end + _CONTEXT) + " …" * (end + _CONTEXT < len(error.words))
    sentence = f"{before} ⟦{text(start, end)}⟧ {after}".strip()
    return [error.kind, sentence, named(error.true), named(error.predicted)]


def errors_section(test: Sequence[Sentence], predicted: BySentence) -> Section:
    found = [error for pair in zip(test, predicted, strict=True) for error in errors(*pair)]
    if not found:
        return Section("Errors", ["Every test sentence is tagged correctly."])
    counts, rows = Counter(error.kind for error in found).most_common(), list[list[str]]()
    for kind, count in counts:
        of_kind = [error for error in found if error.kind == kind]
        rows += map(_error_row, of_kind[:: max(count // _EXAMPLES, 1)][:_EXAMPLES])
    caption = f"Up to {_EXAMPLES} of each kind, from all over the test set. ⟦ ⟧ marks the place."
    examples = Grid(["Error", "Sentence", "True", "Predicted"], rows, caption)
    return Section("Errors", [Grid(["Error", "Count"], counts), examples])


def _test_metrics(
    test: Sequence[Sentence], predicted: BySentence, f1: Proportion
) -> dict[str, float]:
    total = score([sentence.entities for sentence in test], predicted)
    right = [
        a == b
        for (words, true), found in zip(test, predicted, strict=True)
        for a, b in zip(*(write_tags(x, len(words), "IOB2") for x in (true, found)), strict=True)
    ]
    return {
        **f1.metrics("test_f1"),
        "test_precision": total.precision,
        "test_recall": total.recall,
        "test_accuracy": float(np.mean(right)),
    }


def _cells(scores: Sequence[Proportion]) -> list[float | str | None]:
    return [cell for one in scores for cell in one.cells()]


def tagger_outcome(
    name: str,
    source: str,
    corpus: TaggedCorpus,
    fitted: Fitted,
    tested: Sequence[BySentence],
) -> Outcome:
    """`tested` has each seed's entities in the test sentences."""
    true = [sentence.entities for sentence in corpus.test]
    texts = [" ".join(words) for words, _ in corpus.test]
    groups = corpus.test_documents or with_shared_passages(copy_groups(texts), texts)
    scored = [score_intervals(true, predicted, np.asarray(groups)) for predicted in tested]
    members = [
        _test_metrics(corpus.test, predicted, scores[None][0])
        | {"validation_f1": kept["validation_f1"]}
        for predicted, scores, kept in zip(tested, scored, fitted.kept_records(), strict=True)
    ]
    means = list(map(mean_of_seeds, zip(*(scores[None] for scores in scored), strict=True)))
    scheme, sizes = (
        corpus.tag_set.scheme,
        list(map(len, (corpus.train, corpus.validation, corpus.test))),
    )
    about = (
        f"{source}: {len(corpus.tag_set.types)} types, with {sizes[0]:,} training, {sizes[1]:,}"
        f" validation and {sizes[2]:,} test sentences. The tables below, and --predict, use seed"
        f" {fitted.seeds[0]}'s weights of step {fitted.kept_steps[0]:,}, chosen in validation."
    )
    counted = f"The tags are {scheme}. An entity is correct if its type and both its ends are."
    if scheme == WORDS:
        counted = "Each word counts as an entity, so F1 is the share of words that are right."
    caption = f"The mean of {len(tested)} seeds." if len(tested) > 1 else ""
    after_f1 = [INTERVAL, "Precision", INTERVAL, "Recall", INTERVAL]
    result: list[Grid | str] = [
        Grid(["Model", "Test F1", *after_f1], [(name, *_cells(means))], caption)
    ]
    if means[0].high - means[0].low > _ROUGH:
        result.append(
            f"From {sizes[2]:,} test sentence(s), F1 on new text may be anywhere from"
            f" {means[0].interval()}. The other scores are as rough. Add sentences to narrow them."
        )
        log.info("%s", result[-1])

    by_type = sorted(scores_by_type(true, tested[0]).items(), key=lambda pair: -pair[1].true)
    rows = [(x, *_cells(scored[0][x]), s.true, s.predicted) for x, s in by_type]
    columns = ["Type", "F1", *after_f1, "True", "Predicted"]
    losses = {
        "training": series(fitted.history, "loss"),
        "validation": series(fitted.history, "validation_loss"),
    }
    pictures = [
        curves(losses, "loss", "Loss per word. Training's has dropout and the cost of misses."),
        curves({"validation": series(fitted.history, "validation_f1")}, "F1", "F1 of entities."),
    ]
    return Outcome(
        members,
        [
            Section("Result", [*result, counted, about]),
            Section("Types", [Grid(columns, rows)]),
            Section("Training", pictures),
            errors_section(corpus.test, tested[0]),
        ],
    )
