import copy
import io
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import wordlab
from wordlab.estimators import LabelSpreading, TextClassifier
from wordlab.research.tasks.pretrained import cache

RELEASE = Path(__file__).parents[2] / "fixtures/release-2"
KEYWORDS = {"good": ["great", "退款"], "bad": ["awful", "密码"]}
FOOTER = "\n--\nSent from my great phone, which may shorten or misspell any of these words"
NEW = ["a lovely box came", f"it was poor{FOOTER}", "我的密码丢了", "zzz", ""]
OURS = {("wordlab.estimators", "TextClassifier")}


class Shouting(TextClassifier):
    """A user's subclass, with a setting and a fitted attribute of its own."""

    def __init__(self, mark="!"):
        super().__init__(keywords=KEYWORDS)
        self.mark = mark

    def fit(self, X, y=None):
        self.texts_ = len(X)
        return super().fit([text + self.mark for text in X], y)


@pytest.fixture(scope="module")
def reviews():
    """With a footer, and texts without spaces. The first 30 have a label."""
    table = pd.read_csv(RELEASE / "reviews.csv")
    texts = [text + FOOTER * (row % 3 == 0) for row, text in enumerate(table["text"])]
    texts += [f"我的{word}{end}" for word in ("退款", "密码") for end in ("呢", "在哪里", "有问题")]
    return texts, [*table["label"][:30], *[None] * (len(texts) - 30)]


def reloaded(estimator):
    """A copy through pickle, and every class or function that it names outside NumPy."""
    names = set()

    class Recording(pickle.Unpickler):
        def find_class(self, module, name):
            names.add((module, name))
            return super().find_class(module, name)

    loaded = Recording(io.BytesIO(pickle.dumps(estimator))).load()
    return loaded, {name for name in names if name[0].partition(".")[0] != "numpy"}


def answers(estimator):
    probabilities, explained = estimator.predict_proba(NEW).tolist(), estimator.explain(NEW)
    fitted = estimator.classes_.tolist(), repr(estimator.estimate_), estimator.methods_
    return probabilities, explained.to_csv(), fitted, estimator.get_params()


@pytest.mark.slow
@pytest.mark.parametrize("with_encoder", [False, True])
def test_a_pickle_holds_only_plain_data_and_answers_the_same(
    with_encoder, reviews, bert_folder, monkeypatch
):
    monkeypatch.setattr(cache, "user_cache_path", lambda name: Path("cache"))
    encoder = str(bert_folder) if with_encoder else None
    model = TextClassifier(encoder, keywords=KEYWORDS, encoder_int8=with_encoder).fit(*reviews)
    assert model.classifier_.boilerplate.passages and model.classifier_.costs and model.estimate_
    before = answers(model)  # which fills its caches
    loaded, names = reloaded(model)
    assert names == OURS
    joblib.dump(model, "model.joblib")
    for other in (model, loaded, copy.deepcopy(model), joblib.load("model.joblib", mmap_mode="r")):
        assert answers(other) == before
    assert vars(loaded).keys() == vars(model).keys()
    assert not hasattr(clone(model), "classes_")


@pytest.mark.parametrize("name", ["plain", "keywords", "several", "encoder"])
def test_a_released_pickle_is_saved_anew_as_plain_data(name):
    old = joblib.load(RELEASE / f"estimators/{name}.joblib")
    before = answers(old)
    new, names = reloaded(old)
    assert names == OURS and answers(new) == before
    assert new.estimate_._fields == ("value", "low", "high", "rows", "with_double")


def test_an_unfitted_estimator_keeps_its_settings():
    model = TextClassifier("a/name", keywords=KEYWORDS, random_state=3)
    loaded, names = reloaded(model)
    assert names == OURS and vars(loaded) == vars(model)


def test_a_pickle_of_a_later_format_is_refused():
    state = TextClassifier().__getstate__()
    with pytest.raises(wordlab.InputError, match="newer wordlab"):
        TextClassifier().__setstate__(state | {"_format": state["_format"] + 1})


def test_a_subclass_keeps_its_class_and_its_own_attributes(reviews):
    model = clone(Shouting("?")).fit(reviews[0])
    loaded, names = reloaded(model)
    assert names == {(__name__, "Shouting")}
    assert (loaded.mark, loaded.texts_) == ("?", 126) and answers(loaded) == answers(model)


@pytest.mark.slow
def test_a_search_over_a_pipeline_is_saved_whole(reviews):
    grid = {"textclassifier__random_state": [1]}
    search = GridSearchCV(make_pipeline(TextClassifier()), grid, cv=2, error_score="raise")
    loaded, names = reloaded(search.fit(reviews[0][:12], reviews[1][:12]))
    assert {name for name in names if name[0].startswith("wordlab")} == OURS
    assert loaded.best_estimator_[-1].random_state == 1
    np.testing.assert_array_equal(loaded.predict_proba(NEW), search.predict_proba(NEW))


def test_a_graph_estimators_pickle_names_only_its_class():
    fitted = LabelSpreading().fit([[0.0], [0.1], [5.0], [5.1]], [0, -1, 1, -1])
    assert reloaded(fitted)[1] == {(LabelSpreading.__module__, "LabelSpreading")}


@pytest.mark.slow
def test_minus_one_among_strings_marks_no_label_unless_it_is_on_a_scale():
    texts = ["refund my invoice", "reset my password", "my invoice"]
    assert list(TextClassifier().fit(texts, np.array(["a", "b", -1])).classes_) == ["a", "b"]
    with pytest.warns(UserWarning, match="unlabelled='-1'"):
        assert len(TextClassifier().fit(texts, ["1", "0", "-1"]).classes_) == 3


@pytest.mark.parametrize(
    ("y", "message"), [([0.5, 1.25, np.nan], "Unknown label type"), (["a", 2, 3], "mixes")]
)
def test_a_y_that_holds_no_classes_is_refused(y, message):
    with pytest.raises(ValueError, match=message):
        TextClassifier().fit(["a", "b", "c"], y)
