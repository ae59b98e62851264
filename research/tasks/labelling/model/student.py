"""A linear model that learns from a classifier's answers (distillation; Buciluǎ et al. 2006).

A classifier holds excerpts, vectors and hashes of its training texts. Its student is built anew,
and holds only weights: for the n-grams that several texts share, and for an encoder's outputs.
"""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from wordlab.research.data.text.boilerplate import NO_BOILERPLATE
from wordlab.research.data.text.copies import copy_groups
from wordlab.research.data.text.spelling import unmarked
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.config import MAX_TERMS
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.empty_answers import answer_kinds
from wordlab.research.tasks.labelling.features.encoder import SentenceEncoder
from wordlab.research.tasks.labelling.features.lsa import LSA
from wordlab.research.tasks.labelling.features.matrix import ClassScores
from wordlab.research.tasks.labelling.features.ngrams import NgramVectorizer
from wordlab.research.tasks.labelling.features.segmentation import Costs
from wordlab.research.tasks.labelling.features.terms import TermVectorizer
from wordlab.research.tasks.labelling.learning.blend import Blend, Stacked
from wordlab.research.tasks.labelling.learning.learner import Learner
from wordlab.research.tasks.labelling.learning.methods import (
    GivenLabels,
    MethodInputs,
    Methods,
    Targets,
)
from wordlab.research.tasks.labelling.learning.validation import make_folds
from wordlab.research.tasks.labelling.model.classifier import GIVEN, Classifier
from wordlab.research.tasks.labelling.model.featurizer import Featurizer

log = logging.getLogger(__name__)

TEMPLATE = 5
"""Fewer near copies count as one text. This many are a stock phrase, and each counts."""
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
    agrees: Bool[np.ndarray, "compared"]
    """Whether it gives the teacher's labels, to texts whose labels neither has learnt."""


def _shared_ngrams(
    texts: Sequence[str], costs: Costs, classes: int, max_terms: int, min_df: int
) -> tuple[NgramVectorizer, Costs, list[str]]:
    """The n-grams, the pieces of unspaced scripts and the words that `min_df` texts hold."""
    bags = BagOfWords(map(unmarked, texts), costs)
    shared = {
        word for word, n in zip(bags.words, bags.document_frequency, strict=True) if n >= min_df
    }
    if costs:
        costs = {piece: costs[piece] for piece in sorted(shared & costs.keys())}
        bags = BagOfWords(bags.texts, costs)
    ngrams = NgramVectorizer.fit(bags, classes, max_terms, min_df)
    known = np.flatnonzero(np.diff(ngrams.word_columns(bags).indptr))
    return ngrams, costs, sorted({*costs, *(bags.words[word] for word in known)})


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


def _chance(blend: Blend, probs: ClassScores, chosen: Targets) -> Float[np.ndarray, "texts"]:
    """The teacher's confidence that these labels are right."""
    others = 1 - probs if blend.multi_label else 1
    return blend.recalibrate(np.where(chosen, probs, others).prod(axis=1))


def distil(
    teacher: Classifier, texts: Sequence[str], fast: bool = False, max_terms: int = MAX_TERMS
) -> Student:
    """Learn the given labels, and the teacher's for the other texts. `fast` drops the encoder."""
    assert (seen := teacher.featurize(texts))
    answers, classes = teacher.predict(seen, with_reasons=False), teacher.classes
    given, multi_label = np.array(answers.reasons) == GIVEN, teacher.featurizer.multi_label
    groups = copy_groups(seen.bags.texts)
    counted = np.bincount(groups)[groups] >= TEMPLATE
    counted[np.unique(groups, return_index=True)[1]] = True
    learnt = answers.chosen[counted].sum(axis=0) > 1  # one text's weights would be its vector
    if learnt.sum() < 2 - multi_label:
        raise InputError(
            "A model that holds no text needs two classes with two different texts each, or more."
            " Train on more texts."
        )
    # The footers give no words, but stay in the texts, so that the student learns to ignore them.
    min_df = 2 + int(counted.sum() >= _LARGE)
    stripped = [seen.bags.texts[text] for text in np.flatnonzero(counted)]
    ngrams, costs, words = _shared_ngrams(stripped, teacher.costs, len(classes), max_terms, min_df)
    bags = BagOfWords(typed := [texts[row] for row in seen.bags.first_row], costs)
    embedding, vectors = teacher.featurizer.embedding, None
    if isinstance(embedding, SentenceEncoder) and not fast:
        vectors = embedding(typed).centred() if teacher.boilerplate.passages else seen.vectors
        whitening = embedding.whitening  # its axes span the texts' vectors
        embedding = embedding._replace(whitening=whitening._replace(projection=np.zeros((0, 0))))
    else:
        embedding = _NO_VECTORS
    dense = {} if vectors is None else {"vectors": vectors}
    inputs = MethodInputs.of(ngrams.transform(bags).rows(bags.text_of_row), vectors, dense)
    inputs, everything = inputs._replace(encoded=None), np.ones(len(typed), bool)
    labels = GivenLabels(classes, multi_label, answers.chosen & learnt, everything, everything)

    # The student's held-out scores are fitted to the teacher's probabilities.
    fold = make_folds(groups, everything, 0, _FOLDS).fold
    fold[fold > np.searchsorted(np.bincount(fold[fold >= 0]).cumsum(), _HELD_OUT)] = -1
    held, theirs, learner = fold >= 0, teacher.model.blend, Learner(inputs, labels)
    blend = learner.prior._replace(
        penalty=theirs.penalty, thresholds=theirs.thresholds, bias=_NEVER * ~learnt
    )
    scores = _held_out_scores(Methods(inputs, labels), fold, blend)
    probs = np.where(given[:, None], answers.chosen, answers.probabilities)[held]
    usable = labels.targets[held].any(axis=1) | multi_label
    targets = (probs * learnt)[usable]
    targets = targets if multi_label else targets / targets.sum(axis=1, keepdims=True)
    blend = blend.fit(learner.names, scores[:, usable], targets)
    blend = blend._replace(
        weights=blend.weights * learnt, bias=np.where(learnt, blend.bias, _NEVER)
    )
    chosen, confidence = blend.decide(blend.probabilities(blend.weighted_sum(scores), None))
    right = np.where(given[held], (chosen == probs).all(axis=1), _chance(theirs, probs, chosen))
    real = ~teacher.rule.covers(
        answer_kinds(seen.bags.texts[text] for text in np.flatnonzero(held))
    )
    real |= not (teacher.empty_rule or teacher.empty_class)
    blend = blend.calibrated(confidence[real], right[real])

    # The teacher knows its given labels by heart. If they are most, it too learns without the fold.
    expected, compared = answers.chosen[held], real & ~given[held]
    if given.mean() > 0.5:
        methods = Methods(seen.inputs, labels._replace(targets=answers.chosen, known=given))
        scores = _held_out_scores(methods, fold, theirs)
        keywords = None if seen.inputs.keywords is None else scores[-1]
        probs = theirs.probabilities(theirs.weighted_sum(scores), keywords)
        expected[given[held]], compared = theirs.decide(probs)[0], real

    reserved = np.array(teacher.rule.reserved)  # the rule for empty answers gives these
    if lost := [repr(classes[label]) for label in np.flatnonzero(~learnt & ~reserved)]:
        message = "%d class(es) have under two different texts, and will never be predicted: %s."
        log.warning(message, len(lost), ", ".join(lost))
    student = Classifier(
        Featurizer(
            classes, multi_label, ngrams, embedding, bool(dense), None, np.zeros(0, "S1"), None
        ),
        learner.train(blend, exemplars=~everything),
        [],
        costs,
        NO_BOILERPLATE,
        np.zeros(0, "S1"),
        labels.targets[:0],
        teacher.threshold,
        teacher.empty_class,
        teacher.empty_rule,
    )
    return Student(student, words, min_df, (chosen == expected).all(axis=1)[compared])
