"""A linear model that learns from a classifier's answers (distillation; Buciluǎ et al. 2006).

A classifier holds excerpts, vectors and hashes of its training texts. Its student is built anew,
and holds only weights: for the n-grams that several texts share, and for an encoder's outputs.
"""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Bool, Int

from wordlab.research.data.text.boilerplate import NO_BOILERPLATE
from wordlab.research.data.text.copies import copy_groups
from wordlab.research.data.text.passages import related_groups
from wordlab.research.data.text.spelling import plain, unmarked
from wordlab.research.data.text.tokens import UNSPACED
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.config import MAX_TERMS
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.encoder import SentenceEncoder
from wordlab.research.tasks.labelling.features.lsa import LSA
from wordlab.research.tasks.labelling.features.ngrams import NgramVectorizer
from wordlab.research.tasks.labelling.features.segmentation import Costs
from wordlab.research.tasks.labelling.features.terms import TermVectorizer
from wordlab.research.tasks.labelling.learning.blend import Blend, Stacked
from wordlab.research.tasks.labelling.learning.estimates import FEWEST_RANDOM
from wordlab.research.tasks.labelling.learning.learner import Learner
from wordlab.research.tasks.labelling.learning.methods import (
    GivenLabels,
    MethodInputs,
    Methods,
    Targets,
)
from wordlab.research.tasks.labelling.learning.validation import make_folds
from wordlab.research.tasks.labelling.model.classifier import GIVEN, Classifier
from wordlab.research.tasks.labelling.model.featurizer import FeaturizedTexts, Featurizer

log = logging.getLogger(__name__)

_LETTER, _IN_ADDRESS = rf"[\p{{L}}\p{{N}}\p{{M}}--[{UNSPACED}]]", rf"[\w.+\---[{UNSPACED}]]"
_QUOTED = regex.compile(r"^[ \t]*>.*", regex.MULTILINE)
_PRIVATE = (
    rf"(?<!{_IN_ADDRESS}){_IN_ADDRESS}++@{_IN_ADDRESS}+|(?:https?://|\bwww\.)[\S--[{UNSPACED}]]+"
    rf"|(?<!{_LETTER}){_LETTER}*?\d(?:[ ./()-]{{0,2}}\d){{4,}}{_LETTER}*"
)
"""E-mail and web addresses, and numbers of five digits or more, with any gaps in them."""
_LARGE = 1000
"""An n-gram must be in two texts, or in three if there are this many."""
_FOLDS, _HELD_OUT = 10, 1500
"""Only as many folds are trained as it takes to hold this many texts out."""
_NEVER = -1e4
_NO_VECTORS = LSA(TermVectorizer([], [], 0, 0), np.zeros((0, 1), "f"), np.zeros(1, "f"))


class Student(NamedTuple):
    classifier: Classifier
    vocabulary: list[str]
    """Every word that it knows, sorted."""
    min_df: int
    """Each of its n-grams is in at least this many texts."""
    lost: list[str]
    """The classes that it never predicts."""
    agrees: Bool[np.ndarray, "compared"]
    """Whether it gives the teacher's labels, to texts whose labels neither has learnt. Empty
    if there are too few."""


def _keepable(texts: Sequence[str], exclude_words: Sequence[str]) -> list[str]:
    """The texts with a full stop for each line that they quote, and for what must not be kept."""
    words = sorted({unmarked(plain(word)) for word in exclude_words} - {""})
    edge = rf"(?!(?<={_LETTER}){_LETTER})"
    pattern = _PRIVATE + rf"|{edge}\L<words>{edge}" * bool(words)
    dropped = regex.compile(pattern, regex.VERSION1, ignore_unused=True, words=words)
    return [dropped.sub(" . ", unmarked(plain(_QUOTED.sub(".", text)))) for text in texts]


def _shared_words(
    texts: Sequence[str], groups: Int[np.ndarray, "texts"], costs: Costs, min_df: int
) -> BagOfWords:
    """The texts' words, where a script without spaces is cut only into pieces that groups share."""
    groups = groups[(bags := BagOfWords(texts, costs)).first_row]
    kept = {
        piece: costs[piece]
        for piece in sorted(bags.ids.keys() & costs.keys())
        if len(set(groups[bags.texts_with(bags.ids[piece])])) >= min_df
    }
    return BagOfWords(texts, kept) if costs else bags


def _held_out_scores(methods: Methods, fold: Int[np.ndarray, "texts"], blend: Blend) -> Stacked:
    """The scores of the labelled texts that are in a fold, each from the texts outside its own."""
    fold = fold[methods.rows]
    held = np.flatnonzero(fold >= 0)
    scores = np.zeros((len(methods.names), len(held), methods.targets.shape[1]), np.float32)
    for number in np.unique(fold[held]):
        rows, penalty = fold[held] == number, float(blend.penalty)
        for into, name in zip(scores, methods.names, strict=True):
            into[rows] = methods.held_out_scores(name, fold != number, held[rows], penalty)
    return scores


class _Answers:
    """What a teacher says of its own distinct texts, and the folds that hold some of them out."""

    def __init__(self, teacher: Classifier, seen: FeaturizedTexts, texts: list[str]) -> None:
        predicted, everything = teacher.predict(seen, False), np.ones(len(seen.vectors), bool)
        self.blend, self.inputs, self.chosen = teacher.model.blend, seen.inputs, predicted.chosen
        self.given = np.array(predicted.reasons) == GIVEN
        self.probs = np.where(self.given[:, None], self.chosen, predicted.probabilities)
        self.real = ~teacher.rule.covers(teacher.kinds(seen))
        """The texts that the rule for empty answers does not decide."""
        copies = copy_groups(texts)
        self.groups = related_groups(copies, texts, list(map(bytes, np.packbits(self.chosen, 1))))
        """A group counts as one text, so that a reply does not repeat the words that it quotes."""
        self.learnt = np.array([len(set(copies[members])) > 1 for members in self.chosen.T])
        """The classes of several texts. The weights of any other would be its one text's vector."""
        targets, multi_label = self.chosen & self.learnt, self.blend.multi_label
        self.labels = GivenLabels(teacher.classes, multi_label, targets, everything, everything)
        self.fold = fold = make_folds(copies, everything, 0, _FOLDS).fold
        fold[fold > np.searchsorted(np.bincount(fold[fold >= 0]).cumsum(), _HELD_OUT)] = -1
        self.held = np.flatnonzero(fold >= 0)

    def imitate(self, methods: Methods) -> tuple[Blend, Targets]:
        """The blend whose held-out probabilities are nearest to these, and its held-out labels."""
        theirs, held, learnt = self.blend, self.held, self.learnt
        prior = Blend.prior(methods.names, methods.targets, None, theirs.multi_label)
        prior = prior._replace(penalty=theirs.penalty, thresholds=theirs.thresholds)
        scores, probs = _held_out_scores(methods, self.fold, prior), self.probs[held]
        usable = methods.targets[held].any(axis=1) | theirs.multi_label
        targets = (probs * learnt)[usable]
        targets = targets if theirs.multi_label else targets / targets.sum(axis=1, keepdims=True)
        fitted = prior._replace(from_keywords=1.0 * ~learnt)  # which `fit` leaves alone
        fitted = fitted.fit(methods.names, scores[:, usable], targets)
        bias = np.where(learnt, fitted.bias, _NEVER)
        blend = prior._replace(weights=fitted.weights * learnt, bias=bias)
        chosen, confidence = blend.decide(blend.probabilities(blend.weighted_sum(scores), None))
        # A label is right if it is the given one, or else as often as the teacher expects.
        chance = np.where(chosen, probs, 1 - probs if theirs.multi_label else 1).prod(axis=1)
        right, real = (
            np.where(self.given[held], chance, theirs.recalibrate(chance)),
            self.real[held],
        )
        return blend.calibrated(confidence[real], right[real]), chosen

    def agreement(self, chosen: Targets) -> Bool[np.ndarray, "compared"]:
        """The teacher knows the given labels by heart, so those texts are not compared.

        Where most texts have one, it learns again without each fold instead.
        """
        expected, given = self.chosen[self.held], self.given[self.held]
        compared = self.real[self.held]
        if self.given.mean() > 0.5:
            labels = self.labels._replace(targets=self.chosen, known=self.given)
            scores = _held_out_scores(Methods(self.inputs, labels), self.fold, self.blend)
            keywords = None if self.inputs.keywords is None else scores[-1]
            probs = self.blend.probabilities(self.blend.weighted_sum(scores), keywords)
            expected[given] = self.blend.decide(probs)[0]
        else:
            compared &= ~given
        return (chosen == expected).all(axis=1)[compared & (compared.sum() >= FEWEST_RANDOM)]


def distil(
    teacher: Classifier,
    texts: Sequence[str],
    fast: bool = False,
    max_terms: int = MAX_TERMS,
    exclude_words: Sequence[str] = (),
) -> Student:
    """Learn the given labels, and the teacher's for the other texts. `fast` drops the encoder."""
    seen, classes = teacher.featurize(texts), teacher.classes
    assert seen
    typed = [texts[row] for row in seen.bags.first_row]
    stripped = list(map(teacher.boilerplate.strip, typed))
    labels = (answers := _Answers(teacher, seen, stripped)).labels
    if answers.learnt.sum() < 2 - labels.multi_label:
        raise InputError(
            "A model that holds no text needs two classes of at least two different texts each."
            " Train on more texts."
        )
    if lost := [classes[c] for c in np.flatnonzero(~(answers.learnt | teacher.rule.reserved))]:
        message = "%d class(es) have under two different texts, and will never be predicted: %s."
        log.warning(message, len(lost), ", ".join(map(repr, lost)))

    # Footers add no words, but stay in the texts, so that the student learns to ignore them.
    min_df = 2 + (len(set(answers.groups)) >= _LARGE)
    shared = _shared_words(
        _keepable(stripped, exclude_words), answers.groups, teacher.costs, min_df
    )
    bags, groups = BagOfWords(typed, shared.costs), answers.groups[shared.first_row]
    embedding, dense = teacher.featurizer.embedding, {}
    if isinstance(embedding, SentenceEncoder) and not fast:
        dense["vectors"] = (
            embedding(typed).centred() if teacher.boilerplate.passages else seen.vectors
        )
        centring = embedding.whitening._replace(projection=np.zeros((0, 0)))  # it spans the texts
        embedding = embedding._replace(whitening=centring)
    else:
        embedding = _NO_VECTORS

    def features(min_df: int) -> tuple[NgramVectorizer, MethodInputs]:
        ngrams = NgramVectorizer.fit(shared, len(classes), max_terms, min_df, groups)
        matrix = ngrams.transform(bags).rows(bags.text_of_row)
        return ngrams, MethodInputs.of(matrix, dense.get("vectors"), dense)._replace(encoded=None)

    # A held-out text has added 1 to the counts of its own n-grams, which a new text does not.
    blend, chosen = answers.imitate(Methods(features(min_df + 1)[1], labels))
    ngrams, inputs = features(min_df)
    none = np.zeros(0, bytes)
    student = Classifier(
        Featurizer(classes, labels.multi_label, ngrams, embedding, bool(dense), None, none, None),
        Learner(inputs, labels).train(blend, exemplars=~labels.known),
        excerpts=[],
        costs=shared.costs,
        boilerplate=NO_BOILERPLATE,
        given_digests=none,
        given_targets=labels.targets[:0],
        threshold=teacher.threshold,
        empty_class=teacher.empty_class,
        empty_rule=teacher.empty_rule,
    )
    known = np.flatnonzero(np.diff(ngrams.word_columns(shared).indptr))
    vocabulary = sorted({*shared.costs, *(shared.words[word] for word in known)})
    return Student(student, vocabulary, min_df, lost, answers.agreement(chosen))
