"""What a classifier has to beat."""

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from wordlab.research.data.datasets.splits import Examples
from wordlab.research.data.text.tokens import tokenize

_MOST_WEIGHTS = 50_000_000
"""The SVM's weights are dense, features times classes; this holds them to 400 MB."""


def majority_accuracy(train: Examples, test: Examples) -> float:
    return float(np.mean(test.labels == np.bincount(train.labels).argmax()))


def svm_accuracy(train: Examples, test: Examples) -> float:
    """A linear SVM on the TF-IDF of words and pairs of words."""
    vectorizer = TfidfVectorizer(
        tokenizer=tokenize,
        token_pattern=None,
        lowercase=False,
        ngram_range=(1, 2),
        sublinear_tf=True,
        max_features=_MOST_WEIGHTS // (int(train.labels.max()) + 1),
    )
    svm = LinearSVC(random_state=0).fit(vectorizer.fit_transform(train.texts), train.labels)
    return float(svm.score(vectorizer.transform(test.texts), test.labels))
