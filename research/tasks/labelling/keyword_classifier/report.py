"""Report sections for texts that were labelled from keywords."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Float
from matplotlib.axes import Axes

from wordlab.research.algorithms.vectors import Vectors
from wordlab.research.reporting.classification import class_sections
from wordlab.research.reporting.page import Grid, Section, excerpt
from wordlab.research.reporting.plots import plot, scatter_map
from wordlab.research.reporting.projection import project
from wordlab.research.tasks.labelling.features.footers import boilerplate_sections
from wordlab.research.tasks.labelling.keyword_classifier.corpus import KeywordCorpus
from wordlab.research.tasks.labelling.keywords.advice import coverage, rows_matched, suggestions
from wordlab.research.tasks.labelling.keywords.word_model import Labelling
from wordlab.research.tasks.labelling.learning.calibration import reliability_curve
from wordlab.research.tasks.labelling.learning.estimates import AccuracyEstimate

_TYPICAL = 2
_DOUBTFUL = 12
_SUGGESTED = 5


def result_section(
    corpus: KeywordCorpus, stages: Mapping[str, float], estimate: AccuracyEstimate | None
) -> Section:
    """`stages` holds the accuracy after each one, and is empty where the truth is unknown."""
    bags, matches = corpus.bags, corpus.matches
    blocks: list[Grid | str] = []
    if stages:
        voted = bags.by_row(matches.votes, -1)
        correct = (voted == corpus.truth)[(voted >= 0) & (corpus.truth >= 0)]
        caption = (
            f"On the {np.sum(corpus.truth >= 0):,} rows with a label, which serves only for this."
            f" The keywords alone label {len(correct):,} of them, {correct.sum():,} rightly. By"
            " design, the model learnt from the texts of all rows, these included."
        )
        blocks.append(Grid(["Stage", "Accuracy"], list(stages.items()), caption))
    blocks.append(
        f"predictions.csv labels {bags.copies.sum():,} texts, with a confidence and a reason for"
        f" each. The keywords alone label {coverage(bags, matches):.1%} of them."
    )
    if estimate:
        blocks.append(
            f"Estimated accuracy: {estimate.value:.1%}, with a 95% interval of"
            f" {estimate.low:.1%} to {estimate.high:.1%}, from {estimate.rows:,} reviewed rows. It"
            " describes the model that the keywords alone taught, which saw none of those labels."
            " predictions.csv comes from a second model that learnt from them too."
        )
    else:
        blocks.append(
            "For an estimate of the accuracy, fill in the label column of review.xlsx, and run"
            " the command again with --reviewed review.xlsx and a new --out."
        )
    return Section("Result", blocks)


def _sizes(corpus: KeywordCorpus, labelling: Labelling) -> Section:
    copies, rows = corpus.bags.copies, []
    for label, name in enumerate(corpus.classes):
        members = copies * (labelling.labels == label)
        confidence = members @ labelling.confidence / members.sum() if members.any() else None
        voted = copies @ (corpus.matches.votes == label)
        rows.append([name, voted, members.sum(), members.sum() / copies.sum(), confidence])
    columns = ["Class", "By keywords alone", "In the end", "Share", "Mean confidence"]
    return Section("Class sizes", [Grid(columns, rows)])


def _keywords(corpus: KeywordCorpus, labelling: Labelling) -> Section:
    bags, matches = corpus.bags, corpus.matches
    holders, alone = matches.counts.tocsc(), np.diff(matches.counts.indptr) == 1
    counts, scored = rows_matched(bags, matches), bool((corpus.truth >= 0).any())
    rows = []
    for index in np.argsort(matches.keywords.owners, kind="stable"):
        typed, owner = matches.keywords.all[index]
        holds = np.zeros(len(bags.texts), bool)
        holds[holders.indices[slice(*holders.indptr[index : index + 2])]] = True
        kept = bags.copies @ (holds & (labelling.labels == owner))
        row = [corpus.classes[owner], typed, counts[index], bags.copies @ (holds & alone)]
        row.append(kept / counts[index] if counts[index] else None)
        truths = corpus.truth[bags.by_row(holds, False) & (corpus.truth >= 0)]
        rows.append(row + [np.mean(truths == owner) if len(truths) else None] * scored)
    columns = ["Class", "Keyword", "Texts", "As the only keyword", "End in its class"]
    caption = "A keyword whose texts often end in another class is ambiguous, and worth replacing."
    return Section("Keywords", [Grid(columns + ["Truly in its class"] * scored, rows, caption)])


def _suggestions(corpus: KeywordCorpus, labelling: Labelling) -> Section:
    found = suggestions(corpus.bags, corpus.matches, labelling.labels, _SUGGESTED)
    rows = [[name, s.word, s.gained, s.example] for name, words in found.items() for s in words]
    caption = "Words typical of each class's texts, and how many unmatched texts each would add."
    grid = Grid(["Class", "Word", "Adds", "Example"], rows, caption)
    return Section("Suggested keywords", [grid if rows else "No further word stands out."])


def _documents(corpus: KeywordCorpus, labelling: Labelling, texts: np.ndarray, about: str) -> Grid:
    rows = []
    for text in texts:
        row, label = corpus.bags.first_row[text], corpus.classes[labelling.labels[text]]
        shown = excerpt(corpus.texts[row], 200)
        rows.append(
            [str(row + 1), shown, label, labelling.confidence[text], labelling.reasons[text]]
        )
    return Grid(["Row", "Text", "Label", "Confidence", "Reason"], rows, about)


def _examples(corpus: KeywordCorpus, labelling: Labelling, vectors: Vectors) -> list[Section]:
    typical = []
    for label in np.unique(labelling.labels):
        members = np.flatnonzero(labelling.labels == label)
        closeness = vectors[members] @ vectors[members].mean(axis=0) * labelling.confidence[members]
        typical += members[np.argsort(-closeness, kind="stable")[:_TYPICAL]].tolist()
    doubtful = np.argsort(labelling.confidence, kind="stable")[:_DOUBTFUL]
    return [
        Section(title, [_documents(corpus, labelling, np.array(texts), about)])
        for title, texts, about in (
            ("Typical texts", typical, "The nearest to the middle of each class."),
            ("Doubtful texts", doubtful, "The least sure. Rows count from 1, below the header."),
        )
    ]


def confidence_section(
    confidence: Float[np.ndarray, "rows"], correct: Bool[np.ndarray, "rows"], source: str
) -> Section:
    groups = reliability_curve(confidence, correct)

    def draw(axes: Axes) -> None:
        places, (stated, accuracies) = np.arange(len(groups)), zip(*groups, strict=True)
        axes.bar_label(
            axes.bar(places - 0.2, accuracies, 0.4, label="accuracy"), fmt="%.2f", size=8
        )
        axes.bar(places + 0.2, stated, 0.4, color="#c5ccd3", label="mean confidence")
        axes.set_xticks(places[[0, -1]], ["least sure", "surest"])
        axes.set_ylim(0, 1.08)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)

    caption = f"The {len(correct):,} {source}, in equal groups by confidence."
    return Section("Accuracy by confidence", [plot(draw, caption)])


def keyword_sections(
    corpus: KeywordCorpus, labelling: Labelling, vectors: Vectors
) -> list[Section]:
    shown, places = project(vectors)
    groups = [corpus.classes[label] for label in labelling.labels[shown]]
    caption = f"{len(shown):,} texts by predicted label. Similar texts lie together."
    sections = [
        *boilerplate_sections(corpus.bags.boilerplate, corpus.texts),
        Section("Map", [scatter_map(places, groups, caption)]),
        _sizes(corpus, labelling),
        _keywords(corpus, labelling),
        _suggestions(corpus, labelling),
        *_examples(corpus, labelling, vectors),
    ]
    predicted = corpus.bags.by_row(labelling.labels, -1)
    if (scored := corpus.truth >= 0).any():
        confidence = corpus.bags.by_row(labelling.confidence, np.nan)[scored]
        correct = (predicted == corpus.truth)[scored]
        sections.append(confidence_section(confidence, correct, "rows with a label"))
    if (named := scored & (corpus.truth < len(corpus.classes))).any():
        sections += class_sections(corpus.classes, corpus.truth[named], predicted[named])
    return sections
