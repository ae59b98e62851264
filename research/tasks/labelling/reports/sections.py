"""The report of a `classifier` run: how good the labels are, and what to do next."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from wordlab.research.reporting.intervals import INTERVAL, Proportion, binomial
from wordlab.research.reporting.page import Grid, Section, excerpt
from wordlab.research.tasks.labelling.features.footers import boilerplate_sections
from wordlab.research.tasks.labelling.features.lsa import LSA
from wordlab.research.tasks.labelling.keywords.advice import rows_matched, suggestions
from wordlab.research.tasks.labelling.learning.estimates import FEWEST_TO_FORECAST
from wordlab.research.tasks.labelling.reports import findings
from wordlab.research.tasks.labelling.reports.confidence import confidence_section
from wordlab.research.tasks.labelling.reports.evaluation import Evaluation
from wordlab.research.tasks.labelling.reports.scoring import ScoredRows

_PAIRS, _PAIR_EXAMPLES, _SUSPECTS, _DOUBTFUL, _WEAKEST, _SUGGESTED = 8, 2, 15, 10, 5, 5
_FEW_LABELS = 5
_TITLES = {
    "accuracy": "Accuracy",
    "micro_f1": "Micro-F1",
    "macro_f1": "Macro-F1",
    "precision": "Precision of the rows not held back",
}


class Evidence(NamedTuple):
    """The best rows to judge the model by."""

    scored: ScoredRows
    about: str
    groups: Int[np.ndarray, "rows"]
    """Rows of one group are copies."""


def _evidence(evaluation: Evaluation) -> Evidence | None:
    dataset = evaluation.dataset
    if new := evaluation.unseen_truth:
        about = f"{len(new.texts):,} rows with a true label that was not learnt from"
        return Evidence(new, about, dataset.copy_group[new.texts])
    if not (scored := evaluation.held_out):
        return None
    about = f"{len(scored.texts):,} labels, each held out in cross-validation"
    if dataset.sorted_block:
        about += " (they are one sorted block, so other rows may do far worse)"
    elif not dataset.labels.random[scored.texts].all():
        about += " (chosen rows are harder than most, so other rows may do better)"
    return Evidence(scored, about, scored.texts)


def _scores_grid(scores: Mapping[str, Proportion], caption: str) -> Grid:
    rows = [(_TITLES[name], *score.cells()) for name, score in scores.items()]
    if "macro_f1" not in scores:
        caption += " Too many classes have too few of them to measure macro-F1."
    return Grid(["Measure", "Value", INTERVAL], rows, caption)


def _result(evaluation: Evaluation) -> Section:
    dataset, predictions = evaluation.dataset, evaluation.predictions
    known, (agreeing, overruled) = dataset.labels.known, dataset.votes.T
    given = (dataset.copies - overruled) @ (known & ~predictions.held_back)
    notes = (
        findings.verdict(evaluation),
        findings.precision_note(evaluation),
        findings.copies_note(evaluation),
    )
    blocks: list[str | Grid] = [*filter(None, notes)]
    blocks.append(
        f"predictions.csv has {len(dataset.rows):,} rows in {len(predictions.classes):,} classes;"
        f" {given:,} of them keep the label that they were given. {findings.method(evaluation)}"
    )
    if (disputed := overruled > 0).any():
        note = (
            f"{np.sum(agreeing + overruled, where=disputed):,} rows disagree on the label of"
            f" {disputed.sum():,} text(s). Each text has its commonest label, with that label's"
            f" share as its confidence, and so {overruled.sum():,} row(s) lose their own."
        )
        if held := dataset.copies @ (disputed & predictions.held_back):
            note += f" {held:,} row(s) of these texts are held back, as too few agree."
        blocks.append(note)
    if new := evaluation.unseen_truth:
        caption = f"On the {len(new.texts):,} rows with a true label that was not learnt from."
        blocks.append(_scores_grid(evaluation.truth_scores, caption))
    elif evaluation.estimated_f1:
        blocks.append(_scores_grid(evaluation.estimated_f1, "On the same held-out labels."))
    return Section("Result", blocks)


def _weakest(classes: Sequence[str], evidence: Evidence) -> list[str]:
    """The classes whose recall is clearly below that of all together."""
    scored, _, groups = evidence
    overall = (scored.truth & scored.predicted).sum() / max(scored.truth.sum(), 1)
    recalls = zip(classes, (recall for _, recall, _ in scored.by_class(groups)), strict=True)
    return [
        f"{excerpt(name, 40)} ({recall.interval()})"
        for name, recall in sorted(recalls, key=lambda pair: pair[1].high)[:_WEAKEST]
        if recall.high < overall
    ]


def _next_steps(evaluation: Evaluation, evidence: Evidence | None) -> Section:
    labels, steps = evaluation.dataset.labels, []
    sizes, count = labels.targets.sum(axis=0), int(labels.known.sum())
    if forecast := evaluation.forecast:
        steps.append(
            f"Twice as many labels, {2 * count:,}, should add {math.floor(100 * forecast[0])} to"
            f" {math.ceil(100 * forecast[1])} points of accuracy, to judge by what the second half"
            " of these brought."
        )
    elif evaluation.estimate:
        steps.append(f"It takes {FEWEST_TO_FORECAST} random labels to tell what more would bring.")
    if not evaluation.dataset.fully_labelled:
        steps.append(
            "To add labels, use wordlab --review on this folder; or fill in review.xlsx, and run"
            " the command again with it after --reviewed, and a new --out."
        )
    if suspects := evaluation.suspects():
        steps.append(
            f"Check the {len(list(suspects.rows)):,} label(s) in suspect_labels.csv, with wordlab"
            " --review; or correct its label column, and give the file after --reviewed."
            " Correcting only these makes the next estimate too high."
        )
    if evidence and (weak := _weakest(labels.classes, evidence)):
        steps.append(f"The weakest classes, by the share of their rows found: {', '.join(weak)}.")
    if count and len(rare := np.flatnonzero(sizes < _FEW_LABELS)):
        named = ", ".join(excerpt(labels.classes[c], 40) for c in rare[np.argsort(sizes[rare])][:8])
        steps.append(
            f"{len(rare)} class(es) have fewer than {_FEW_LABELS} labels, such as {named}."
        )
    if isinstance(evaluation.classifier.featurizer.embedding, LSA):
        steps.append(
            "A pretrained encoder usually helps, most of all with few labels or short texts:"
            " --encoder sentence-transformers/all-MiniLM-L6-v2."
        )
    return Section("What to do next", steps)


def _confused(evaluation: Evaluation, scored: ScoredRows, about: str) -> list[Section]:
    classes, texts = evaluation.predictions.classes, evaluation.dataset.texts
    pairs: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    wrong = np.flatnonzero(~scored.correct)
    for row in wrong[np.argsort(-scored.confidence[wrong], kind="stable")]:
        for true in np.flatnonzero(scored.truth[row] & ~scored.predicted[row]):
            for taken in np.flatnonzero(scored.predicted[row] & ~scored.truth[row]):
                pairs[int(true), int(taken)].append(scored.texts[row])
    rows = [
        [
            classes[true],
            classes[taken],
            len(mixed),
            " | ".join(excerpt(texts[t], 140) for t in shown),
        ]
        for (true, taken), mixed in sorted(pairs.items(), key=lambda pair: -len(pair[1]))[:_PAIRS]
        for shown in [list(dict.fromkeys(mixed))[:_PAIR_EXAMPLES]]
    ]
    caption = f"Among the {about}. If people would confuse them too, merge the classes."
    grid = Grid(["Label", "Taken for", "Rows", "Examples"], rows, caption)
    return [Section("Most confused", [grid])] if rows else []


def _suspects(evaluation: Evaluation) -> list[Section]:
    if not ((table := evaluation.suspects()) and evaluation.validation):
        return []
    rows = [[str(row or ""), excerpt(text, 200), *rest[:3]] for row, text, *rest in table.rows]
    caption = (
        f"Of the {len(evaluation.validation.rows):,} labels that were held out, those that the"
        " others speak most strongly against. suspect_labels.csv has all of them."
    )
    grid = Grid(["Row", "Text", "Given", "Likely", "Confidence"], rows[:_SUSPECTS], caption)
    return [Section("Labels that are probably wrong", [grid])]


def _classes(evaluation: Evaluation, evidence: Evidence | None) -> Section:
    dataset, predictions = evaluation.dataset, evaluation.predictions
    given = evaluation.trainer.labels.targets.sum(axis=0)
    counts = dataset.copies @ (predictions.chosen & ~predictions.held_back[:, None])
    columns = ["Class", "Labels", "Rows in the output"]
    rows = [list(row) for row in zip(predictions.classes, given, counts, strict=True)]
    order, caption = np.argsort(-counts, kind="stable"), ""
    if evidence:
        scores, sizes = evidence.scored.by_class(evidence.groups), evidence.scored.truth.sum(axis=0)
        columns += ["Recall", INTERVAL, "Precision", INTERVAL, "Scored"]
        for row, (precision, recall, _), size in zip(rows, scores, sizes, strict=True):
            row += [*recall.cells(), *precision.cells(), size]
        order = np.argsort([recall.value for _, recall, _ in scores], kind="stable")
        caption = f"The weakest first. Recall and precision are measured on the {evidence.about}."
    return Section("By class", [Grid(columns, [rows[c] for c in order], caption)])


def _doubtful(evaluation: Evaluation) -> list[Section]:
    dataset, predictions = evaluation.dataset, evaluation.predictions
    names = predictions.names()
    order = np.argsort(predictions.confidence, kind="stable")
    rows = [
        [str(dataset.bags.first_row[text] + 1), excerpt(dataset.texts[text], 200), names[text]]
        + [predictions.confidence[text], predictions.reasons[text]]
        for text in order[~dataset.labels.known[order]][:_DOUBTFUL]
    ]
    caption = "The least sure. Rows count from 1, below the header."
    grid = Grid(["Row", "Text", "Label", "Confidence", "Reason"], rows, caption)
    return [Section("Doubtful texts", [grid])] if rows else []


def _methods(evaluation: Evaluation) -> list[Section]:
    if not ((validation := evaluation.validation) and (scored := evaluation.held_out)):
        return []
    titles = [title[0].upper() + title[1:] for title in findings.method_titles(evaluation)]
    methods = [*zip(titles, validation.method_accuracy, validation.method_share, strict=True)]
    rows = [
        (title, *binomial(accuracy, len(scored.texts)).cells(), weight)
        for title, accuracy, weight in [*methods, ("The blend", scored.correct.mean(), 1.0)]
    ]
    share = validation.train_share
    caption = f"On the held-out labels, random or not; each fold learnt from {share:.0%} of all."
    columns = ["Method", "Accuracy", INTERVAL, "Share of the blend"]
    return [Section("Methods", [Grid(columns, rows, caption)])]


def _keywords(evaluation: Evaluation) -> list[Section]:
    dataset, chosen = evaluation.dataset, evaluation.predictions.chosen
    if not (matches := dataset.matches):
        return []
    keywords, counts = matches.keywords, rows_matched(dataset.bags, matches)
    ended = chosen[:, [dataset.labels.classes.index(name) for name in keywords.classes]]
    kept = (matches.counts > 0).T @ (ended * dataset.bags.copies[:, None])
    rows = [
        [
            keywords.classes[owner],
            typed,
            counts[n],
            kept[n, owner] / counts[n] if counts[n] else None,
        ]
        for n in np.argsort(keywords.owners, kind="stable")
        for typed, owner in [keywords.all[n]]
    ]
    caption = "A keyword whose texts often end in another class is ambiguous, and worth replacing."
    labels = np.where(ended.any(axis=1), ended.argmax(axis=1), -1)
    found = suggestions(dataset.bags, matches, labels, _SUGGESTED)
    further = [[name, s.word, s.gained, s.example] for name, some in found.items() for s in some]
    about = "Words typical of each class's texts, and how many unmatched texts each would add."
    blocks = [Grid(["Class", "Keyword", "Texts", "End in its class"], rows, caption)]
    blocks += [Grid(["Class", "Suggested", "Adds", "Example"], further, about)] * bool(further)
    return [Section("Keywords", blocks)]


def report_sections(evaluation: Evaluation) -> list[Section]:
    evidence, dataset = _evidence(evaluation), evaluation.dataset
    return [
        _result(evaluation),
        _next_steps(evaluation, evidence),
        confidence_section(evaluation),
        *(_confused(evaluation, evidence.scored, evidence.about) if evidence else []),
        *_suspects(evaluation),
        _classes(evaluation, evidence),
        *_doubtful(evaluation),
        *_keywords(evaluation),
        *_methods(evaluation),
        *boilerplate_sections(dataset.bags.boilerplate, dataset.rows),
    ]
