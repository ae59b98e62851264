"""A trained classifier: its predictions, and the files that hold it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Self, get_args

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from wordlab.research.data.io.frames import as_texts
from wordlab.research.data.text.boilerplate import Boilerplate
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.columns import added_columns
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.empty_answers import AnswerKinds, answer_kinds
from wordlab.research.tasks.labelling.features.encoder import SentenceEncoder
from wordlab.research.tasks.labelling.features.hashes import digests
from wordlab.research.tasks.labelling.features.lsa import LSA
from wordlab.research.tasks.labelling.features.matrix import ClassScores
from wordlab.research.tasks.labelling.features.segmentation import Costs
from wordlab.research.tasks.labelling.features.terms import TermVectorizer
from wordlab.research.tasks.labelling.keywords.matching import Keywords
from wordlab.research.tasks.labelling.keywords.method import KeywordMethod
from wordlab.research.tasks.labelling.keywords.word_model import SELF_TRAINING_STAGE, WordModel
from wordlab.research.tasks.labelling.learning.blend import Blend
from wordlab.research.tasks.labelling.learning.empty_rule import EmptyRule
from wordlab.research.tasks.labelling.learning.estimates import reaches
from wordlab.research.tasks.labelling.learning.exemplars import Exemplars
from wordlab.research.tasks.labelling.learning.learner import StackedModel
from wordlab.research.tasks.labelling.learning.methods import Targets
from wordlab.research.tasks.labelling.model.featurizer import FeaturizedTexts, Featurizer
from wordlab.research.tasks.labelling.model.reasons import Reasons, explain
from wordlab.research.tasks.labelling.storage import MemoryStore, ModelReader, ModelWriter

GIVEN = "given label"

_DESCRIPTION, _ARRAYS, _STAGE = "classifier.json", "classifier.npz", "classifier"
_EXPLAINED = 3
"""A reason covers at most this many of a text's labels."""


class Predictions(NamedTuple):
    """The output for each distinct text. A text whose label was given keeps it."""

    classes: list[str]
    probabilities: ClassScores
    """The model's probabilities, also for a text with a given label."""
    chosen: Targets
    """The predicted labels, also where the text is held back."""
    confidence: Float[np.ndarray, "texts"]
    reasons: list[str]
    held_back: Bool[np.ndarray, "texts"]

    def names(self) -> list[str]:
        """Each text's labels, between semicolons."""
        names: list[list[str]] = [[] for _ in self.reasons]
        for row, label in np.argwhere(self.chosen).tolist():
            names[row].append(self.classes[label])
        return [";".join(labels) for labels in names]

    def frame(self, text_of_row: Int[np.ndarray, "rows"]) -> pd.DataFrame:
        """The columns that an output gains, for rows that hold these texts, or -1 for none."""
        names, reasons = list[str | None](self.names()), list(self.reasons)
        for row in np.flatnonzero(self.held_back):
            held = f"held back, probably {names[row] or 'no label'}"
            reasons[row] = f"{held}; {reasons[row]}" if reasons[row] else held
            names[row] = None
        return added_columns(names, self.confidence, reasons, text_of_row)


@dataclass(frozen=True)
class Classifier:
    """All that it takes to label raw texts."""

    featurizer: Featurizer
    model: StackedModel
    excerpts: list[str]
    """The beginning of each exemplar's text, for the reasons."""
    costs: Costs
    boilerplate: Boilerplate
    given_digests: np.ndarray
    """The hashes of the labelled training texts, which keep their `given_targets`."""
    given_targets: Targets
    threshold: float = 0.0
    """A text of lower confidence is held back."""
    empty_class: str | None = None
    """The group of all empty answers, in a run that found groups. If training had none, it is not
    among the classes, and they are held back."""
    empty_rule: EmptyRule | None = None
    """What becomes of them in a run with labels or keywords."""
    given_votes: Int[np.ndarray, "given 2"] | None = None
    """How many rows gave each labelled text those labels, and how many gave it others."""
    precision: float = 0.0
    """A text whose rows disagree is held back, unless they show this precision."""

    @property
    def classes(self) -> list[str]:
        return self.featurizer.classes

    @cached_property
    def _given(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.given_digests.astype(str).tolist())}

    def featurize(self, rows: Sequence[str]) -> FeaturizedTexts | None:
        """New texts, as the model sees them; None if all are empty."""
        if not (bags := BagOfWords(rows, self.costs, boilerplate=self.boilerplate)).texts:
            return None
        texts = [self.boilerplate.strip(rows[row]) for row in bags.first_row]
        return self.featurizer.featurize(bags, texts)

    def explain(self, featurized: FeaturizedTexts, labels: Int[np.ndarray, "texts"]) -> list[str]:
        """A reason for any one class of each text; blank where it is -1."""
        return explain(featurized, self.featurizer, self.model, self.excerpts, labels)

    @property
    def rule(self) -> EmptyRule:
        return self.empty_rule or EmptyRule.of_class(self.classes, self.empty_class or "")

    def kinds(self, featurized: FeaturizedTexts) -> AnswerKinds:
        """In a run that does not set empty answers apart, every text counts as a real one."""
        if self.empty_rule or self.empty_class:
            return answer_kinds(featurized.bags.texts)
        return np.zeros(len(featurized.vectors), int)

    def _scored(self, featurized: FeaturizedTexts) -> tuple[ClassScores, AnswerKinds]:
        probabilities, kinds = self.model.probabilities(featurized.inputs), self.kinds(featurized)
        self.rule.apply(probabilities, kinds, self.featurizer.multi_label)
        if self.empty_class:
            probabilities[self.rule.leaves_blank(kinds)] = 1 / len(self.classes)
        return probabilities, kinds

    def probabilities(self, featurized: FeaturizedTexts) -> ClassScores:
        """The model's probabilities, with the empty answers set apart."""
        return self._scored(featurized)[0]

    def predict(self, featurized: FeaturizedTexts, with_reasons: bool = True) -> Predictions:
        probabilities, kinds = self._scored(featurized)
        chosen, confidence = self.model.blend.decide(probabilities)
        found = np.array([self._given.get(name, -1) for name in digests(featurized.bags.texts)])
        given, reasons = found >= 0, [""] * len(found)
        if with_reasons:
            reasons = self._reasons(featurized, probabilities * (chosen & ~given[:, None]))
        chosen[given], confidence[given] = self.given_targets[found[given]], 1
        reasons = [GIVEN if flag else reason for flag, reason in zip(given, reasons, strict=True)]
        held_back = ~given & (confidence < self.threshold)
        if self.given_votes is not None:
            votes = self.given_votes[found[given]]
            disputed, votes = np.flatnonzero(given)[votes[:, 1] > 0], votes[votes[:, 1] > 0]
            confidence[disputed] = votes[:, 0] / votes.sum(axis=1)
            held_back[disputed] = ~reaches(votes[:, 0], votes.sum(axis=1), self.precision)
        for text in np.flatnonzero(self.rule.covers(kinds) & ~given):
            reasons[text] = "an empty answer"
        blank = self.rule.leaves_blank(kinds) & ~given
        chosen[blank], held_back[blank] = False, True
        if self.empty_rule:
            confidence[blank] = 0
        return Predictions(self.classes, probabilities, chosen, confidence, reasons, held_back)

    def _reasons(self, featurized: FeaturizedTexts, chosen: ClassScores) -> list[str]:
        """`chosen` is above 0 for the labels to explain. It is overwritten."""
        parts: list[list[str]] = [[] for _ in chosen]
        for _ in range(_EXPLAINED):
            if not (left := chosen.any(axis=1)).any():
                break
            labels = np.where(left, chosen.argmax(axis=1), -1)
            for row, reason in enumerate(self.explain(featurized, labels)):
                if reason and self.featurizer.multi_label:
                    reason = f"{self.classes[labels[row]]} ({reason})"
                parts[row] += [reason] * bool(reason)
            chosen[np.arange(len(labels)), labels] = 0
        return ["; ".join(reasons) or "no label is likely enough" for reasons in parts]

    def predict_with(self, featurized: FeaturizedTexts, reasons: Reasons) -> Predictions:
        """`predict`, with reasons of one kind."""
        if reasons == "none":
            return self.predict(featurized, False)._replace(reasons=[""] * len(featurized.vectors))
        return (self if reasons == "examples" else self._unquoting).predict(featurized)

    @cached_property
    def _unquoting(self) -> Self:
        return replace(self, excerpts=[])

    def frame(
        self, texts: Iterable[str], reasons: Reasons = "examples", min_confidence: float = 0.0
    ) -> pd.DataFrame:
        """`predicted_label`, `confidence` and `reason` for each text, in order."""
        if reasons not in get_args(Reasons):
            raise InputError(f"reasons is {reasons!r}. Give 'examples', 'words' or 'none'.")
        if not (isinstance(min_confidence, Real) and 0 <= float(min_confidence) <= 1):
            raise InputError(f"min_confidence is {min_confidence!r}. Give a number from 0 to 1.")
        if featurized := self.featurize(rows := as_texts(texts)):
            found = self.predict_with(featurized, reasons)
            found.held_back[found.confidence.astype(float).round(6) < min_confidence] = True
            frame = found.frame(featurized.bags.text_of_row)
        else:
            none = np.zeros((0, len(self.classes)), bool)
            empty = Predictions(self.classes, none, none, np.zeros(0), [], np.zeros(0, bool))
            frame = empty.frame(np.full(len(rows), -1))
        return frame.set_axis(texts.index) if isinstance(texts, pd.Series) else frame

    def store(self, writer: ModelWriter) -> None:
        """All but the encoder and the keywords' weights, which a run stores as it makes them."""
        featurizer, keywords = self.featurizer, self.featurizer.keywords
        lsa = featurizer.embedding if isinstance(featurizer.embedding, LSA) else None
        terms = keywords.words.terms if keywords else lsa and lsa.terms
        description = {
            "classes": self.classes,
            "multi_label": featurizer.multi_label,
            "threshold": self.threshold,
            "empty_class": self.empty_class,
            "empty_rule": self.empty_rule and self.empty_rule._asdict(),
            "precision": self.precision,
            "keywords": keywords and keywords.keywords.lists(),
            "boilerplate": list(self.boilerplate.passages),
            "examples": self.excerpts,
            "pieces": self.costs,
            "terms": terms and vars(terms),
        }
        writer.remember(_DESCRIPTION, lambda: description)
        arrays = {
            **{f"example_{name}": part for name, part in self.model.exemplars._asdict().items()},
            "given_digests": self.given_digests,
            "given_targets": np.packbits(self.given_targets, axis=1),
            **{f"blend_{name}": part for name, part in self.model.blend._asdict().items()},
        }
        if self.given_votes is not None:
            arrays["given_votes"] = self.given_votes
        writer.keep_arrays(_ARRAYS, arrays | featurizer.arrays())
        if self.model.weights:
            writer.keep_weights(dict(self.model.weights), _STAGE)

    def in_memory(self) -> MemoryStore:
        """All that `restore` reads, without a run."""
        self.store(memory := MemoryStore())
        if isinstance(encoder := self.featurizer.embedding, SentenceEncoder):
            encoder.store(memory)
        if keywords := self.featurizer.keywords:
            memory.keep_weights(keywords.words.weights, SELF_TRAINING_STAGE)
        return memory

    @classmethod
    def restore(cls, stored: ModelReader) -> Self:
        saved, arrays = stored.recall(_DESCRIPTION), stored.arrays(_ARRAYS)
        terms: Any = saved["terms"] and TermVectorizer(**saved["terms"])
        keywords = None
        if saved["keywords"]:
            words = WordModel(terms, stored.weights(SELF_TRAINING_STAGE))
            keywords = KeywordMethod(Keywords(saved["keywords"]), words)
        embedding = terms if "axes" in arrays else SentenceEncoder.restore(stored)
        classes, blend = saved["classes"], Blend(*(arrays[f"blend_{n}"] for n in Blend._fields))
        exemplars = Exemplars(*(arrays[f"example_{name}"] for name in Exemplars._fields))
        trained = blend.weights[
            : len(blend.weights) - bool(keywords or "described" in arrays)
        ].any()
        return cls(
            Featurizer.restore(arrays, classes, saved["multi_label"], embedding, keywords),
            StackedModel(stored.weights(_STAGE) if trained else {}, blend, exemplars),
            saved["examples"],
            saved["pieces"],
            Boilerplate(saved["boilerplate"]),
            arrays["given_digests"],
            np.unpackbits(arrays["given_targets"], axis=1, count=len(classes)).astype(bool),
            saved["threshold"],
            saved.get("empty_class"),
            EmptyRule(**saved["empty_rule"]) if saved.get("empty_rule") else None,
            arrays.get("given_votes"),
            saved.get("precision", 0.0),
        )
