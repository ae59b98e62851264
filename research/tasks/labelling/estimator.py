"""The classifier as a scikit-learn estimator on raw texts."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from wordlab.research.data.datasets.labels import label_key
from wordlab.research.data.io.frames import as_texts
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.features.encoder import SentenceEncoder, read_encoder
from wordlab.research.tasks.labelling.inputs.dataset import make_dataset
from wordlab.research.tasks.labelling.inputs.label_files import RowLabels
from wordlab.research.tasks.labelling.inputs.sampling import without_sorted_sample
from wordlab.research.tasks.labelling.keywords.class_files import descriptions_in
from wordlab.research.tasks.labelling.keywords.descriptions import Descriptions, spelling_of
from wordlab.research.tasks.labelling.keywords.matching import Keywords
from wordlab.research.tasks.labelling.keywords.vetting import vet_descriptions, vet_keywords
from wordlab.research.tasks.labelling.learning.estimates import AccuracyEstimate, estimate_accuracy
from wordlab.research.tasks.labelling.model.classifier import GIVEN, Classifier
from wordlab.research.tasks.labelling.model.reasons import Reasons
from wordlab.research.tasks.labelling.model.student import distil
from wordlab.research.tasks.labelling.model.training import ClassifierTrainer, EmbeddedCorpus
from wordlab.research.tasks.labelling.old_names import rename_fields
from wordlab.research.tasks.labelling.storage import MemoryStore

_FORMAT = 1
"""Of a pickle. Those of version 0.2 have no number: see `old_names.py`."""


def _texts(X: Any) -> list[str]:
    """The columns of a table are joined, as by --text-column."""
    if getattr(X, "ndim", 1) == 2:
        return ["\n".join(filter(str.strip, as_texts(row))) for row in np.asarray(X, object)]
    return as_texts(X)


class TextClassifier(ClassifierMixin, BaseEstimator):
    """The model of `--experiment classifier`. It learns from the unlabelled texts of `X` too.

    By default the fitted model, and so its pickle, holds excerpts and vectors of those texts.

    Parameters
    ----------
    encoder : a pretrained encoder's name on the Hugging Face hub, or its folder
    classes : a list of class names, or a description for each; with them, `y` may be left out
    keywords : a list of keywords for each class; with them, `y` may be left out
    unlabelled : the value of `y` that marks a text without a label, beside None, NaN and ""
    encoder_length : how many tokens of a text the encoder reads
    encoder_int8 : whether the encoder multiplies 8-bit integers
    random_state : seeds the folds of the cross-validation, and the samples
    keep_texts : if False, the model is replaced by one that learns from its answers and holds none
        of the texts, as by --export; `estimate_` is then None and `methods_` empty. Parameters are
        still pickled, so clear private ones after `fit`: `set_params(keywords=None, classes=None)`

    Attributes
    ----------
    classes_ : sorted; for a matrix of 0 and 1 as `y`, its column numbers
    estimate_ : `value`, `low` and `high` of the accuracy, if the labels are a random sample of
        the texts; None with too few
    methods_ : each method's share of the blend; empty with too few labels to cross-validate
    agreement_ : without `keep_texts`, the share of held-out texts on which the two models agree
    vocabulary_ : without `keep_texts`, the words that the model holds
    """

    __module__ = "wordlab.estimators"  # the public path, which pickles store

    def __init__(
        self,
        encoder: str | None = None,
        *,
        classes: Collection[Any] | Mapping[Any, str | None] | None = None,
        keywords: Mapping[Any, Sequence[str]] | None = None,
        unlabelled: Any = -1,
        encoder_length: int = 128,
        encoder_int8: bool = False,
        random_state: Any = 0,
        keep_texts: bool = True,
    ) -> None:
        self.encoder, self.keywords, self.unlabelled = encoder, keywords, unlabelled
        self.encoder_length, self.random_state = encoder_length, random_state
        self.classes = classes
        self.encoder_int8, self.keep_texts = encoder_int8, keep_texts

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.classifier_tags.multi_label = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """The settings, and the fitted model as the JSON and arrays that a run stores."""
        state = {**super().__getstate__(), "_format": _FORMAT}
        if "classifier_" in state:
            state["classifier_"] = self.classifier_.in_memory().content
            state["estimate_"] = self.estimate_ and self.estimate_._asdict()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {"classes": None, "keep_texts": True, **state}
        if (number := state.pop("_format", 0)) > _FORMAT:
            raise InputError("This TextClassifier was saved by a newer wordlab. Upgrade wordlab.")
        if "classifier_" in state and number:
            state["classifier_"] = Classifier.restore(MemoryStore(state["classifier_"]))
            state["estimate_"] = state["estimate_"] and AccuracyEstimate(**state["estimate_"])
        elif "classifier_" in state:
            rename_fields(state["classifier_"])
        super().__setstate__(state)

    def _marks(self, values: set[Any]) -> set[Any]:
        """The values that stand for no label. Among strings, NumPy turns -1 into "-1"."""
        if values == {-1, 0, 1} and self.unlabelled == -1:
            warnings.warn("-1 marks a text without a label, unless unlabelled=None.", stacklevel=4)
        if values == {-1, 1}:
            return set()
        if not isinstance(self.unlabelled, Real):
            return {self.unlabelled}
        mark = label_key(str(self.unlabelled))
        spelt = {v for v in values if isinstance(v, str) and label_key(v) == mark}
        keys = {label_key(str(value)) for value in values}
        if spelt and "1" in keys and ("-2" in keys or keys <= {"-1", "0", "1"}):  # a scale
            if keys != {"-1", "1"}:
                message = f"{min(spelt)!r} is read as a class, unless unlabelled={min(spelt)!r}."
                warnings.warn(message, stacklevel=4)
            spelt = set()
        return {self.unlabelled, *spelt}

    def _single(self, y: np.ndarray, named: list[Any]) -> tuple[list[RowLabels], dict[str, Any]]:
        """Each text's label by name, and the value that each name's key stands for."""
        known = np.array([not pd.isna(value) and bool(label_key(str(value))) for value in y], bool)
        marks = self._marks(values := set(y[known].tolist()))
        known[known] = [value not in marks for value in y[known]]
        if reals := [v for v in values - marks if isinstance(v, Real) and v % 1 != 0]:
            raise InputError(
                f"Unknown label type: continuous. y holds real numbers such as {reals[0]}, and a"
                " classifier needs classes. Put them in bins, or pass y.astype(str)."
            )
        if len({isinstance(value, str) for value in values - marks}) > 1:
            raise InputError("y mixes strings and numbers. Give its classes one type.")
        cells: list[RowLabels] = [(str(v),) if ok else None for v, ok in zip(y, known, strict=True)]
        return cells, {label_key(str(v)): v for v in [*named, *y[known], *(self.keywords or ())]}

    def _several(self, y: np.ndarray) -> tuple[list[RowLabels], dict[str, Any]]:
        known = ~pd.isna(y).any(axis=1)
        known[known] = (y[known] != self.unlabelled).all(axis=1)
        if not np.isin(y[known], (0, 1)).all():
            raise InputError("A y with several columns must hold 0 or 1, with a column a class.")
        names = np.arange(y.shape[1]).astype(str)
        cells: list[RowLabels] = [
            tuple(names[row == 1].tolist()) if ok else None
            for row, ok in zip(y, known, strict=True)
        ]
        return cells, {str(column): column for column in range(y.shape[1])}

    def fit(self, X: Iterable[str], y: Any = None) -> Self:
        """`y` has a label for each text; or a row of 0 and 1, where a text may have several."""
        texts = _texts(X)
        y = y.toarray() if hasattr(y, "toarray") else y
        y = np.asarray([None] * len(texts) if y is None else y, object)
        y = y[:, 0] if y.shape[1:] == (1,) else y
        if y.shape[:1] != (len(texts),) or any(map(pd.api.types.is_list_like, y.flat[:100])):
            raise InputError(
                f"y must have one label for each of the {len(texts):,} texts, or a row of 0 and 1"
                " as MultiLabelBinarizer makes it."
            )
        form = 'Pass ["billing", "delivery"], or {"billing": "charges and refunds"}.'
        described = {} if self.classes is None else descriptions_in(self.classes, "classes", form)
        named = list(self.classes) if self.classes is not None else []
        cells, values = self._several(y) if y.ndim == 2 else self._single(y, named)
        if unknown := [name for name in described if label_key(name) not in values]:
            form = (
                "With a y of several columns, describe each by its number." if y.ndim == 2 else form
            )
            raise InputError(f"classes has {unknown[0]!r}, which y cannot name. {form}")
        lists = {str(name): words for name, words in (self.keywords or {}).items()}
        if any(isinstance(words, str) for words in lists.values()):
            raise InputError('keywords needs a list for each class: {"billing": ["refund"]}.')
        if said := Descriptions.of(described, lists) if described else None:
            keywords, spelt = said.complete_keywords(), spelling_of(said.texts)
            cells = [cell and tuple(map(spelt, cell)) for cell in cells]
            values = {label_key(spelt(key)): value for key, value in values.items()}
        else:
            keywords = Keywords(lists) if lists else None
        dataset = make_dataset(texts, cells, y.ndim == 2, keywords, descriptions=said)
        if len({isinstance(value, str) for value in values.values()}) > 1:
            raise InputError(
                "y, classes and keywords mix strings and numbers. Name each class as y does, as in"
                ' classes={0: "billing"}.'
            )
        if not dataset.labels.classes:
            raise InputError(
                "There is nothing to learn from. Give some labels, or keywords, or classes."
            )
        dataset = without_sorted_sample(dataset)
        if dataset.matches:
            vet_keywords(dataset.bags, dataset.matches, dataset.labels, bool(said))
        if said:
            vet_descriptions(dataset.bags, said, dataset.labels, bool(self.encoder))

        encoding, seed = None, self.random_state
        if self.encoder:
            bert = read_encoder(str(self.encoder), self.encoder_length, self.encoder_int8)
            encoding = SentenceEncoder.fit(bert, dataset.stripped_texts())
        seed = seed if isinstance(seed, int) else check_random_state(seed).randint(2**31 - 1)
        trainer = ClassifierTrainer.prepare(
            dataset, dataset.labels, EmbeddedCorpus.of(dataset, encoding, seed)
        )
        blend, validation = trainer.cross_validate(seed)
        classifier = trainer.train(blend)
        if not self.keep_texts:
            classifier, self.vocabulary_, *_, agrees = distil(classifier, dataset.texts)
            self.agreement_ = float(agrees.mean()) if len(agrees) else None
            validation = None  # it is of the other model
        self.classifier_, self.multi_label_ = classifier, y.ndim == 2
        self.estimate_ = estimate_accuracy(validation, dataset.labels)
        shares = validation.method_share.tolist() if validation else []
        self.methods_ = dict(zip(trainer.learner.names, shares, strict=False))
        self.classes_ = np.array(ordered := sorted(values.values()))
        self._columns = [ordered.index(values[label_key(name)]) for name in dataset.labels.classes]
        return self

    def _answers(self, X: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities and the labels. An empty text gets even chances."""
        check_is_fitted(self)
        shape = len(texts := _texts(X)), len(self.classes_)
        probabilities, chosen = np.zeros(shape), np.zeros(shape, int)
        if featurized := self.classifier_.featurize(texts):
            predicted, text_of_row = (
                self.classifier_.predict(featurized, False),
                featurized.bags.text_of_row,
            )
            given = np.array([reason == GIVEN for reason in predicted.reasons])[:, None]
            share = predicted.confidence[:, None]  # below 1 where the text's rows disagree
            others = (1 - share) / max(len(self._columns) - 1, 1) * (1 - 1e-6)  # it wins a tie
            probs = np.where(predicted.chosen, share, others)
            probs = np.where(given, probs, predicted.probabilities)
            places = np.ix_(text_of_row >= 0, np.array(self._columns))
            probabilities[places] = probs[text_of_row[text_of_row >= 0]]
            chosen[places] = predicted.chosen[text_of_row[text_of_row >= 0]]
        if not self.multi_label_:
            probabilities[~probabilities.any(axis=1)] = 1
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities, chosen

    def predict_proba(self, X: Iterable[str]) -> Float[np.ndarray, "texts classes"]:
        return self._answers(X)[0]

    def predict(self, X: Iterable[str]) -> np.ndarray:
        probabilities, chosen = self._answers(X)
        return chosen if self.multi_label_ else self.classes_[probabilities.argmax(axis=1)]

    def explain(self, X: Iterable[str], reasons: Reasons = "examples") -> pd.DataFrame:
        """`predicted_label`, `confidence` and `reason`, as a run gives them.

        The reasons quote training texts, unless `reasons` is "words" or "none".
        """
        check_is_fitted(self)
        return self.classifier_.frame(X if isinstance(X, pd.Series) else _texts(X), reasons)
