"""The report of a `classifier` run: how good the labels are, and what to do next."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes

from wordlab.research.reporting.page import Grid, Picture, Section, excerpt
from wordlab.research.reporting.plots import GREY, plot
from wordlab.research.tasks.labelling.features.footers import boilerplate_sections
from wordlab.research.tasks.labelling.features.lsa import LSA
from wordlab.research.tasks.labelling.keywords.advice import rows_matched, suggestions
from wordlab.research.tasks.labelling.learning.estimates import calibration_error, reliability_curve
from wordlab.research.tasks.labelling.reports.evaluation import Evaluation
from wordlab.research.tasks.labelling.reports.scoring import ScoredRows

_PAIRS, _PAIR_EXAMPLES, _SUSPECTS, _DOUBTFUL, _WEAKEST, _SUGGESTED = 8, 2, 15, 10, 5, 5
_FEW_LABELS = 5


def _evidence(evaluation: Evaluation) -> tuple[ScoredRows, str] | None:
    """The best rows to judge the model by, and what they are."""
    if evaluation.truth:
        scored = evaluation.truth[1]
        if len((new := scored.part(~evaluation.dataset.labels.known[scored.texts])).texts):
            return new, f"{len(new.texts):,} rows with a true label that was not learnt from"
    if not (scored_labels := evaluation.held_out):
        return None
    about = f"{len(scored_labels.texts):,} labels, each held out in cross-validation"
    if not evaluation.dataset.labels.random[scored_labels.texts].all():
        about += " (chosen rows are harder than most)"
    return scored_labels, about


def _result(evaluation: Evaluation) -> Section:
    dataset, predictions = evaluation.dataset, evaluation.predictions
    given = dataset.copies @ dataset.labels.known
    notes = evaluation.verdict(), evaluation.precision_note(), evaluation.copies_note()
    blocks: list[str | Grid] = [*filter(None, notes)]
    blocks.append(
        f"predictions.csv has {len(dataset.rows):,} rows in {len(predictions.classes):,} classes;"
        f" {given:,} of them keep the label that they were given. {evaluation.method()}"
    )
    if (
        evaluation.truth
        and (evidence := _evidence(evaluation))
        and evidence[0] is not evaluation.held_out
    ):
        scored, about = evidence
        f1 = scored.f1_scores()
        columns = ["Accuracy", "Micro-F1", "Macro-F1"]
        blocks.append(Grid(columns, [[scored.correct.mean(), *f1.values()]], f"On the {about}."))
    elif evaluation.random_sample and dataset.labels.multi_label:
        cells = [list(evaluation.random_sample.f1_scores().values())]
        blocks.append(Grid(["Micro-F1", "Macro-F1"], cells, "On the same held-out labels."))
    return Section("Result", blocks)


def _class_scores(scored: ScoredRows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each class's precision, recall and rows. NaN stands for what cannot be measured."""
    hits, sizes = (scored.truth & scored.predicted).sum(axis=0), scored.truth.sum(axis=0)
    with np.errstate(invalid="ignore"):
        return hits / scored.predicted.sum(axis=0), hits / sizes, sizes


def _next_steps(evaluation: Evaluation, scored: ScoredRows | None) -> Section:
    labels, estimate, steps = evaluation.dataset.labels, evaluation.estimate, []
    sizes, count = labels.targets.sum(axis=0), int(labels.known.sum())
    if estimate:
        steps.append(
            f"Twice as many labels, {2 * count:,}, should give about {estimate.with_double:.1%} in"
            f" place of {estimate.value:.1%}, to judge by what the second half of these brought."
        )
    if not evaluation.dataset.fully_labelled:
        steps.append(
            "To add labels, use `wordlab --review` on this folder; or fill in review.xlsx, and run"
            " the command again with it after --reviewed, and a new --out."
        )
    if suspects := evaluation.suspects():
        steps.append(
            f"Check the {len(list(suspects.rows)):,} label(s) in suspect_labels.csv, with `wordlab"
            " --review`; or correct its label column, and give the file after --reviewed."
        )
    if scored:
        _, recall, rows = _class_scores(scored)
        order = np.argsort((np.nan_to_num(recall) * rows + 1) / (rows + 1), kind="stable")
        weak = [c for c in order[:_WEAKEST] if rows[c] and recall[c] < scored.correct.mean()]
        if listed := [
            f"{excerpt(labels.classes[c], 40)} ({recall[c]:.0%} of {rows[c]})" for c in weak
        ]:
            steps.append(
                f"The weakest classes, by the share of their rows found: {', '.join(listed)}."
            )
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


def _classes(evaluation: Evaluation, evidence: tuple[ScoredRows, str] | None) -> Section:
    dataset, predictions = evaluation.dataset, evaluation.predictions
    given = evaluation.trainer.labels.targets.sum(axis=0)
    counts = dataset.copies @ (predictions.chosen & ~predictions.held_back[:, None])
    columns, cells = ["Class", "Labels", "Rows in the output"], [predictions.classes, given, counts]
    order, caption = np.argsort(-counts, kind="stable"), ""
    if evidence:
        precision, recall, sizes = _class_scores(evidence[0])
        shown = [[None if np.isnan(x) else x for x in column] for column in (recall, precision)]
        columns, cells = [*columns, "Recall", "Precision", "Scored"], [*cells, *shown, sizes]
        order = np.argsort(np.nan_to_num(recall, nan=2), kind="stable")
        caption = f"The weakest first. Recall and precision are measured on the {evidence[1]}."
    return Section(
        "By class", [Grid(columns, [[column[c] for column in cells] for c in order], caption)]
    )


def _confidence(evaluation: Evaluation, evidence: tuple[ScoredRows, str] | None) -> Section:
    if not evidence:
        new = evaluation.predictions.confidence[~evaluation.dataset.labels.known]

        def histogram(axes: Axes) -> None:
            axes.hist(new, 20, range=(0, 1), rwidth=0.9)
            axes.set(xlabel="confidence", ylabel="texts")

        caption = "Until some rows are labelled, the confidence is only a guide."
        return Section("Confidence", [plot(histogram, caption)])
    scored, about = evidence
    confidence, correct = scored.confidence, scored.correct

    def reliability(axes: Axes) -> None:
        groups = reliability_curve(confidence, correct, int(np.clip(len(correct) // 30, 2, 10)))
        axes.plot([0, 1], [0, 1], color=GREY)
        axes.plot(*zip(*groups, strict=True), marker="o", markersize=4)
        axes.set(xlabel="confidence", ylabel="accuracy")

    def tradeoff(axes: Axes) -> None:
        counts = np.unique(np.linspace(min(10, len(correct)), len(correct), 200).astype(int))
        hits = np.cumsum(correct[np.argsort(-confidence, kind="stable")])[counts - 1]
        axes.plot(counts / len(correct), hits / counts, marker="o" * (len(counts) < 5))
        if evaluation.cutoff:
            axes.axhline(evaluation.cutoff.precision, color=GREY)
        axes.set(xlabel="share of the rows labelled, the surest first", ylabel="precision")

    error = calibration_error(confidence, correct)
    pictures: list[Picture] = [
        plot(reliability, f"On the {about}. The calibration error is {error:.3f}."),
        plot(tradeoff, "What holding back the doubtful rows brings: see --min-precision."),
    ]
    return Section("Confidence", pictures)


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
    if not (validation := evaluation.validation):
        return []
    titles = [title[0].upper() + title[1:] for title in evaluation.method_titles()]
    rows: list = list(zip(titles, validation.method_accuracy, validation.method_share, strict=True))
    rows.append(("The blend", validation.correct(evaluation.dataset.labels).mean(), 1.0))
    share = validation.train_share
    caption = f"On the held-out labels; each fold learnt from {share:.0%} of all labels."
    return [Section("Methods", [Grid(["Method", "Accuracy", "Share of the blend"], rows, caption)])]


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
        _next_steps(evaluation, evidence[0] if evidence else None),
        _confidence(evaluation, evidence),
        *(_confused(evaluation, *evidence) if evidence else []),
        *_suspects(evaluation),
        _classes(evaluation, evidence),
        *_doubtful(evaluation),
        *_keywords(evaluation),
        *_methods(evaluation),
        *boilerplate_sections(dataset.bags.boilerplate, dataset.rows),
    ]
