import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from wordlab.research.tasks.spreading.estimators import (
    LabelPropagation,
    LabelSpreading,
    PoissonLearning,
)

X, TRUTH = make_moons(400, noise=0.07, random_state=0)
GIVEN = np.where(np.arange(400) < 20, TRUTH, -1)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [LabelSpreading, LabelPropagation, PoissonLearning])
def test_scikit_learns_checks_pass(estimator):
    # scikit-learn spares the other two this case by their names.
    reason = {"check_classifiers_classes": "-1 marks an unknown label, so it cannot be a class"}
    check_estimator(
        estimator(),
        expected_failed_checks=reason if estimator is PoissonLearning else None,
        on_skip=None,
    )


def test_a_pipeline_labels_new_points_from_a_few_names():
    names = np.array(["upper", "lower", -1], object)
    pipeline = make_pipeline(StandardScaler(), LabelSpreading()).fit(X, names[GIVEN])
    new, truth = make_moons(100, noise=0.07, random_state=1)
    assert pipeline.score(new, names[truth]) > 0.97


def test_points_that_no_label_reaches_get_minus_one():
    model = LabelSpreading().fit(np.r_[X[:380], X[380:] + 100], GIVEN)
    assert set(model.transduction_[380:]) == {-1} and set(model.transduction_[:380]) == {0, 1}
    assert model.predict([[100, 100]]) == [-1] and not model.predict_proba([[100, 100]]).any()


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning):
        LabelPropagation(max_iter=2).fit(X, GIVEN)


@pytest.mark.parametrize(
    "settings", [{"n_neighbors": 400}, {"alpha": 1}, {"width": 0}, {"kernel": "cosine"}], ids=str
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        LabelSpreading(**settings).fit(X, GIVEN)


def test_a_pipeline_spreads_labels_over_word_counts():
    texts = [f"{topic} {n}x" for n in range(12) for topic in ("late parcel", "wrong invoice")]
    pipeline = make_pipeline(TfidfVectorizer(), LabelSpreading()).fit(texts, [0, 1] + [-1] * 22)
    assert list(pipeline.predict(["my invoice", "my parcel"])) == [1, 0]


@pytest.mark.parametrize("kernel", ["knn", "rbf"])
@pytest.mark.slow
def test_wide_sparse_rows_give_the_dense_result(kernel):
    points, given = np.r_[X, X[:30]], np.r_[GIVEN, [-1] * 30]
    wide = sparse.hstack([sparse.csr_array(points), sparse.csr_array((430, 10**7))], "csr")
    dense, model = (LabelSpreading(kernel).fit(x, given) for x in (points, wide))
    np.testing.assert_allclose(model.label_distributions_, dense.label_distributions_, atol=1e-3)
    np.testing.assert_allclose(model.predict_proba(wide[:9]), dense.predict_proba(X[:9]), atol=1e-3)
