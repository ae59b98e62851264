import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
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
