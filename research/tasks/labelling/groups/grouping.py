"""A `classifier` run without keywords or labels: its groups, their names, and its report."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from sklearn.metrics import normalized_mutual_info_score

from wordlab.research.data.datasets.labels import label_key
from wordlab.research.files import write_text
from wordlab.research.reporting.page import Code, Grid, Picture, Section, excerpt
from wordlab.research.reporting.plots import COLOURS, plot
from wordlab.research.reporting.projection import project
from wordlab.research.tasks.labelling.config import GroupsVersion
from wordlab.research.tasks.labelling.features.empty_answers import empty_answers
from wordlab.research.tasks.labelling.features.graph import KnnGraph
from wordlab.research.tasks.labelling.features.hashes import text_id
from wordlab.research.tasks.labelling.groups.draft import draft_keyword_file
from wordlab.research.tasks.labelling.groups.empty_group import NO_ANSWER, EmptyGroup
from wordlab.research.tasks.labelling.groups.multilingual import (
    MULTILINGUAL_ENCODER,
    by_content,
    follow_languages,
)
from wordlab.research.tasks.labelling.groups.phrases import Phrases
from wordlab.research.tasks.labelling.groups.phrases_v1 import PhrasesV1
from wordlab.research.tasks.labelling.groups.topics import find_groups, silhouette, typical_texts
from wordlab.research.tasks.labelling.inputs.dataset import Dataset
from wordlab.research.tasks.labelling.learning.fitting import FitOf
from wordlab.research.tasks.labelling.learning.methods import GivenLabels
from wordlab.research.tasks.labelling.model.classifier import Classifier, Predictions
from wordlab.research.tasks.labelling.model.featurizer import FeaturizedTexts
from wordlab.research.tasks.labelling.model.training import ClassifierTrainer, EmbeddedCorpus

log = logging.getLogger(__name__)

DRAFT = "draft_keywords.yaml"

_WEIGHTS = {"graph": 2.4, "bayes": 0.03}
"""The smoothed vectors decide. Naive Bayes breaks ties, and gives the reasons their words."""
_TYPICAL, _IN_REPORT = 5, 3
_ON_MAP = 1500


def _typical(graph: KnnGraph, groups: Int[np.ndarray, "texts"]) -> dict[int, list[int]]:
    members = {int(g): np.flatnonzero(groups == g) for g in np.unique(groups[groups >= 0])}
    return {
        group: texts[typical_texts(graph.vectors[texts], _TYPICAL)].tolist()
        for group, texts in members.items()
    }


@dataclass(frozen=True)
class Grouping:
    """A classifier that has learnt the groups, so that it can place new texts in them too.

    The subjects come first. The empty answers, if there are any, are the last group.
    """

    dataset: Dataset
    graph: KnnGraph
    phrases: Phrases | PhrasesV1
    empty: EmptyGroup
    classifier: Classifier
    featurized: FeaturizedTexts
    predictions: Predictions
    count_chosen: bool
    by_language: bool
    """Whether the texts are in several languages, which have groups of their own."""

    @classmethod
    def train(
        cls,
        dataset: Dataset,
        embedded: EmbeddedCorpus,
        count: int | None,
        seed: int,
        fit_of: FitOf,
        excluded: Sequence[str] = (),
        version: GroupsVersion = 2,
    ) -> Self:
        """`count` is the number of subjects, and `excluded` has words that no name may have."""
        bags, graph = dataset.bags, embedded.graph
        empty = EmptyGroup(bags, empty_answers(bags.texts) & (version > 1), excluded)
        if empty.members.any():
            graph = KnnGraph(graph.vectors, graph.anchors[~empty.members[graph.anchors]])
            embedded = embedded._replace(graph=graph)
        embedded, languages = by_content(embedded, bags, seed) if version > 1 else (embedded, None)
        groups = find_groups(graph := embedded.graph, count, seed, version, languages)
        phrases: Phrases | PhrasesV1
        if version == 1:
            phrases = PhrasesV1(bags, groups)
        else:
            texts = [bags.boilerplate.strip(dataset.texts[text]) for text in graph.anchors]
            phrases = Phrases(texts, groups[graph.anchors], bags.copies[graph.anchors], excluded)
        names = phrases.names() + [NO_ANSWER] * bool(empty.members.any())
        targets = groups[:, None] == np.arange(len(names))
        labels = GivenLabels(names, False, targets, groups >= 0, np.zeros(len(groups), bool))
        trainer = ClassifierTrainer.prepare(
            dataset, labels, embedded, fit_of, always_smooth=True, empty_apart=False
        )
        weights = np.array([[_WEIGHTS.get(name, 0)] * len(names) for name in trainer.learner.names])
        blend = trainer.learner.prior._replace(weights=weights)
        typical = np.isin(np.arange(len(groups)), sum(_typical(graph, groups).values(), []))
        classifier = trainer.train(blend, memorize=False, exemplars=typical)
        if version > 1:
            classifier = replace(classifier, empty_class=NO_ANSWER)
        predictions = classifier.predict(featurized := trainer.featurized)
        by_language = languages is not None and follow_languages(groups[graph.anchors], languages)
        parts = dataset, graph, phrases, empty, classifier, featurized, predictions
        return cls(*parts, not count, by_language)

    def _is_empty(self, group: int) -> bool:
        return self.predictions.classes[group] == self.classifier.empty_class

    def _distinctive(self, group: int) -> list[str]:
        return (
            self.empty.distinctive() if self._is_empty(group) else self.phrases.distinctive(group)
        )

    def _further(self, group: int) -> list[str]:
        named = self.predictions.classes[group].split(" / ")
        return [phrase for phrase in self._distinctive(group) if phrase not in named]

    @cached_property
    def groups(self) -> Int[np.ndarray, "texts"]:
        return self.predictions.chosen.argmax(axis=1)

    @cached_property
    def sizes(self) -> Int[np.ndarray, "groups"]:
        """In rows."""
        return self.dataset.copies @ self.predictions.chosen

    @cached_property
    def order(self) -> list[int]:
        """The groups that have a text: the largest subject first, and the empty answers last."""
        by_size = [int(g) for g in np.argsort(-self.sizes, kind="stable") if self.sizes[g]]
        return sorted(by_size, key=self._is_empty)

    @property
    def subjects(self) -> int:
        return len(self.order) - self._is_empty(self.order[-1])

    @cached_property
    def typical(self) -> dict[int, list[str]]:
        found = _typical(self.graph, self.groups)
        if self._is_empty(last := self.order[-1]):
            found[last] = self.empty.commonest()[:_TYPICAL]
        return {
            group: [self.dataset.texts[text] for text in places] for group, places in found.items()
        }

    @cached_property
    def map(self) -> tuple[Float[np.ndarray, "shown 2"], Int[np.ndarray, "shown"]]:
        """A sample of the texts: their places from 0 to 1, and their groups' places in `order`."""
        texts, points = project(self.graph.vectors + self.graph.smoothed, _ON_MAP)
        points = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-12)
        return points, np.array([self.order.index(group) for group in self.groups[texts]])

    def metrics(self, swept: bool = False) -> dict[str, float]:
        """A sweep ranks by the silhouette, which needs no true label."""
        dataset, metrics = self.dataset, {}
        scored = [
            row for row, cell in enumerate(dataset.truth) if cell and dataset.text_of_row[row] >= 0
        ]
        if scored:
            truth = [";".join(sorted(map(label_key, dataset.truth[row] or ()))) for row in scored]
            groups = self.groups[dataset.text_of_row[scored]]
            metrics["nmi"] = float(normalized_mutual_info_score(truth, groups))
        real = ~self.empty.members
        if swept and 1 < self.subjects < real.sum():
            smoothed = self.graph.smoothed[real]
            metrics["validation_silhouette"] = silhouette(smoothed, self.groups[real])
        return metrics | {"topics": self.subjects, "labels": 0}

    def summary(self) -> dict[str, Any]:
        return {
            "classes": [self.predictions.classes[group] for group in self.order],
            "multi_label": self.dataset.labels.multi_label,
            "labels": 0,
            "random_labels": 0,
            "method": self.method(),
            "verdict": "Groups are not labels, so they have no accuracy.",
            "estimate": None,
        }

    def method(self) -> str:
        number = " Their number was chosen; --topics sets another." * self.count_chosen
        found = f"With no keywords and no labels, the texts fall into {self.subjects} groups."
        empty = self.dataset.copies @ self.empty.members
        apart = f" {empty:,} empty answer(s) stand apart." * bool(empty)
        languages = (
            " The texts are in several languages, and the groups follow them. Only a multilingual"
            f" --encoder joins a subject across languages: {MULTILINGUAL_ENCODER} is one."
        )
        return found + number + apart + languages * self.by_language

    def announce(self) -> None:
        log.info("%s", self.method())

    def write_draft(self, path: Path) -> None:
        """A keyword file for the subjects. One that exists may have been edited, and is kept.

        The empty answers get no class: a keyword such as "nothing" would match real ones too.
        """
        names = self.predictions.classes
        if not path.exists():
            lists = {names[g]: self.phrases.keywords(g) for g in self.order[: self.subjects]}
            sizes = dict(zip(names, self.sizes.tolist(), strict=True))
            write_text(path, draft_keyword_file(lists, sizes, self.dataset.bags))

    def overview(self) -> dict[str, Any]:
        """What the review page shows of the groups, as JSON."""
        names = self.predictions.classes
        groups = [
            {
                "name": names[group],
                "size": int(self.sizes[group]),
                "phrases": self._distinctive(group),
                "typical": [{"id": text_id(t), "text": excerpt(t)} for t in self.typical[group]],
            }
            for group in self.order
        ]
        places = zip(self.map[0].round(3).tolist(), self.map[1].tolist(), strict=True)
        return {"groups": groups, "map": [[*xy, n] for xy, n in places]}

    def _picture(self) -> Picture:
        (points, places), names = self.map, self.predictions.classes
        few = len(self.order) <= 12

        def draw(axes: Axes) -> None:
            colours = [COLOURS[place % len(COLOURS)] for place in places]
            size = float(np.clip(15_000 / len(points), 8, 40))
            axes.scatter(
                points[:, 0], points[:, 1], c=colours, s=size, lw=0, alpha=0.7, rasterized=True
            )
            box = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none", "alpha": 0.55}
            for place in np.unique(places):
                dots = points[places == place]
                middle = dots[np.abs(dots[:, None] - dots).sum(axis=(1, 2)).argmin()]
                name = f". {excerpt(names[self.order[place]], 30)}" * few
                axes.annotate(f"{place + 1}{name}", middle, ha="center", va="center", bbox=box)
            axes.set_axis_off()

        caption = f"{len(points):,} of the texts, with similar ones close together (t-SNE)."
        return plot(draw, f"{caption} The numbers are those of the table.", (8.5, 5.5))

    def sections(self) -> list[Section]:
        names = self.predictions.classes
        rows = [
            [
                number,
                names[group],
                int(self.sizes[group]),
                ", ".join(self._further(group)),
                " ".join(f"“{excerpt(t, 110)}”" for t in self.typical[group][:_IN_REPORT]),
            ]
            for number, group in enumerate(self.order, 1)
        ]
        table = Grid(["", "Group", "Rows", "Further phrases", "Typical texts"], rows)
        steps: list[str | Code] = [
            "Name the groups and label some rows in the browser, where RUN is this folder:",
            Code("wordlab --review RUN"),
            f"Or edit {DRAFT}, which has a class for each subject, and run the same command with"
            " another --out and:",
            Code(f"--keywords RUN/{DRAFT}"),
            "Or fill in review.xlsx, and give it as --reviewed.",
            "To keep people's names or other words out of the groups' names, add --exclude-words.",
        ]
        return [
            Section("Groups", [self.method(), self._picture(), table]),
            Section("What to do next", steps),
        ]
