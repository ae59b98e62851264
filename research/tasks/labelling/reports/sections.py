"""The report of a `classifier` run: how good the labels are, and what to do next."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes

from wordlab.research.reporting.page import Grid, Picture, Section, excerpt
from wordlab.research.reporting.plots import GREY, plot
from wordlab.research.tasks.labelling.features.footers import boilerplate_sections
from wordlab.research.tasks.labelling.features.lsa import Latent
from wordlab.research.tasks.labelling.keywords.advice import rows_matched, suggestions
from wordlab.research.tasks.labelling.learning.estimates import by_confidence, calibration_error
from wordlab.research.tasks.labelling.reports.findings import Findings
from wordlab.research.tasks.labelling.reports.scoring import Scored

_PAIRS, _PAIR_EXAMPLES, _SUSPECTS, _DOUBTFUL, _WEAKEST, _SUGGESTED = 8, 2, 15, 10, 5, 5
_FEW_LABELS = 5


def _evidence(findings: Findings) -> tuple[Scored, str] | None:
    """The best rows to judge the model by, and what they are."""
    if findings.truth:
        scored = findings.truth[1]
        if len((new := scored.part(~findings.dataset.labels.known[scored.texts])).texts):
            return new, f"{len(new.texts):,} rows with a true label that was not learnt from"
    if not (scored_labels := findings.held_out):
        return None
    about = f"{len(scored_labels.texts):,} labels, each held out in cross-validation"
    if not findings.dataset.labels.random[scored_labels.texts].all():
        about += " (chosen rows are harder than most)"
    return scored_labels, about


def _result(findings: Findings) -> Section:
    dataset, predictions = findings.dataset, findings.predictions
    given = dataset.copies @ dataset.labels.known
    blocks: list[str | Grid] = [findings.verdict(), *filter(None, [findings.precision_note()])]
    blocks.append(
        f"predictions.csv has {len(dataset.rows):,} rows in {len(predictions.classes):,} classes;"
        f" {given:,} of them keep the label that they were given. {findings.method()}"
    )
    if (
        findings.truth
        and (evidence := _evidence(findings))
        and evidence[0] is not findings.held_out
    ):
        scored, about = evidence
        f1 = scored.f1_scores()
        columns = ["Accuracy", "Micro-F1", "Macro-F1"]
        blocks.append(Grid(columns, [[scored.right.mean(), *f1.values()]], f"On the {about}."))
    elif findings.fair and dataset.labels.multi_label:
        cells = [list(findings.fair.f1_scores().values())]
        blocks.append(Grid(["Micro-F1", "Macro-F1"], cells, "On the same held-out labels."))
    return Section("Result", blocks)


def _class_scores(scored: Scored) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each class's precision, recall and rows. NaN stands for what cannot be measured."""
    hits, sizes = (scored.truth & scored.predicted).sum(axis=0), scored.truth.sum(axis=0)
    with np.errstate(invalid="ignore"):
        return hits / scored.predicted.sum(axis=0), hits / sizes, sizes


def _next_steps(findings: Findings, scored: Scored | None) -> Section:
    labels, estimate, steps = findings.dataset.labels, findings.estimate, []
    sizes, count = labels.targets.sum(axis=0), int(labels.known.sum())
    if estimate:
        steps.append(
            f"Twice as many labels, {2 * count:,}, should give about {estimate.with_double:.1%} in"
            f" place of {estimate.value:.1%}, to judge by what the second half of these brought."
        )
    if not findings.dataset.wholly_labelled:
        steps.append(
            "To add labels, use `wordlab --review` on this folder; or fill in review.xlsx, and run"
            " the command again with it after --reviewed, and a new --out."
        )
    if suspects := findings.suspects():
        steps.append(
            f"Check the {len(list(suspects.rows)):,} label(s) in suspect_labels.csv. Write any"
            " correction in its label column, and give the file after --reviewed."
        )
    if scored:
        _, recall, rows = _class_scores(scored)
        order = np.argsort((np.nan_to_num(recall) * rows + 1) / (rows + 1), kind="stable")
        weak = [c for c in order[:_WEAKEST] if rows[c] and recall[c] < scored.right.mean()]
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
    if isinstance(findings.classifier.featurizer.embedding, Latent):
        steps.append(
            "A pretrained encoder usually helps, most of all with few labels or short texts:"
            " --encoder sentence-transformers/all-MiniLM-L6-v2."
        )
    return Section("What to do next", steps)


def _confused(findings: Findings, scored: Scored, about: str) -> list[Section]:
    classes, texts = findings.predictions.classes, findings.dataset.texts
    pairs: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    wrong = np.flatnonzero(~scored.right)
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


def _suspects(findings: Findings) -> list[Section]:
    if not ((table := findings.suspects()) and findings.validation):
        return []
    rows = [[str(row or ""), excerpt(text, 200), *rest[:3]] for row, text, *rest in table.rows]
    caption = (
        f"Of the {len(findings.validation.rows):,} labels that were held out, those that the others"
        " speak most strongly against. suspect_labels.csv has all of them."
    )
    grid = Grid(["Row", "Text", "Given", "Likely", "Confidence"], rows[:_SUSPECTS], caption)
    return [Section("Labels that are probably wrong", [grid])]


def _classes(findings: Findings, evidence: tuple[Scored, str] | None) -> Section:
    dataset, predictions = findings.dataset, findings.predictions
    given = findings.training.labels.targets.sum(axis=0)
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


def _confidence(findings: Findings, evidence: tuple[Scored, str] | None) -> Section:
    if not evidence:
        new = findings.predictions.confidence[~findings.dataset.labels.known]

        def histogram(axes: Axes) -> None:
            axes.hist(new, 20, range=(0, 1), rwidth=0.9)
            axes.set(xlabel="confidence", ylabel="texts")

        caption = "Until some rows are labelled, the confidence is only a guide."
        return Section("Confidence", [plot(histogram, caption)])
    scored, about = evidence
    confidence, right = scored.confidence, scored.right

    def reliability(axes: Axes) -> None:
        groups = by_confidence(confidence, right, int(np.clip(len(right) // 30, 2, 10)))
        axes.plot([0, 1], [0, 1], color=GREY)
        axes.plot(*zip(*groups, strict=True), marker="o", markersize=4)
        axes.set(xlabel="confidence", ylabel="accuracy")

    def tradeoff(axes: Axes) -> None:
        counts = np.unique(np.linspace(min(10, len(right)), len(right), 200).astype(int))
        hits = np.cumsum(right[np.argsort(-confidence, kind="stable")])[counts - 1]
        axes.plot(counts / len(right), hits / counts, marker="o" * (len(counts) < 5))
        if findings.promise:
            axes.axhline(findings.promise.precision, color=GREY)
        axes.set(xlabel="share of the rows labelled, the surest first", ylabel="precision")

    error = calibration_error(confidence, right)
    pictures: list[Picture] = [
        plot(reliability, f"On the {about}. The calibration error is {error:.3f}."),
        plot(tradeoff, "What holding back the doubtful rows brings: see --min-precision."),
    ]
    return Section("Confidence", pictures)


def _doubtful(findings: Findings) -> list[Section]:
    dataset, predictions, names = (
        findings.dataset,
        findings.predictions,
        findings.predictions.names(),
    )
    order = np.argsort(predictions.confidence, kind="stable")
    rows = [
        [str(dataset.bags.first_row[text] + 1), excerpt(dataset.texts[text], 200), names[text]]
        + [predictions.confidence[text], predictions.reasons[text]]
        for text in order[~dataset.labels.known[order]][:_DOUBTFUL]
    ]
    caption = "The least sure. Rows count from 1, below the header."
    grid = Grid(["Row", "Text", "Label", "Confidence", "Reason"], rows, caption)
    return [Section("Doubtful texts", [grid])] if rows else []


def _methods(findings: Findings) -> list[Section]:
    if not (validation := findings.validation):
        return []
    titles = [title[0].upper() + title[1:] for title in findings.method_titles()]
    rows: list = list(zip(titles, validation.alone, validation.influence, strict=True))
    rows.append(("The blend", validation.right(findings.dataset.labels).mean(), 1.0))
    caption = f"On the held-out labels; each fold learnt from {validation.share:.0%} of all labels."
    return [Section("Methods", [Grid(["Method", "Accuracy", "Share of the blend"], rows, caption)])]


def _keywords(findings: Findings) -> list[Section]:
    dataset, chosen = findings.dataset, findings.predictions.chosen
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


def report_sections(findings: Findings) -> list[Section]:
    evidence, dataset = _evidence(findings), findings.dataset
    return [
        _result(findings),
        _next_steps(findings, evidence[0] if evidence else None),
        _confidence(findings, evidence),
        *(_confused(findings, *evidence) if evidence else []),
        *_suspects(findings),
        _classes(findings, evidence),
        *_doubtful(findings),
        *_keywords(findings),
        *_methods(findings),
        *boilerplate_sections(dataset.bags.boilerplate, dataset.rows),
    ]
