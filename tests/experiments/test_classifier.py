import json
import pickle
import random
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import wordlab
from wordlab.estimators import TextClassifier
from wordlab.experiments.classifier import Config, run
from wordlab.research.tasks.pretrained import cache
from wordlab.research.tasks.pretrained.inference import Reader

WORDS = {
    "billing": ["refund", "invoice", "charged"],
    "login": ["password", "locked", "account"],
    "shipping": ["parcel", "courier", "tracking"],
}
FILLER = ["the", "it", "was", "a", "thing", "very", "box", "came", "great", "poor"]
ADDED = ["predicted_label", "confidence", "reason"]


def tickets(size=240):
    """One row in ten has no telling word."""
    rng, rows = random.Random(0), []
    for number in range(size):
        label = rng.choice(list(WORDS))
        body = rng.sample(FILLER, 5) + rng.sample(WORDS[label], 2) * bool(number % 10)
        rows.append([number, rng.choice(FILLER), " ".join(rng.sample(body, len(body))), label])
    return pd.DataFrame(rows, columns=["id", "subject", "text", "truth"])


def train(frame, out="run", **settings):
    frame.to_csv(data := Path(out).with_suffix(".csv"), index=False)
    metrics = run(Config(data=data, out=out, folds=3, **settings))["metrics"]
    return metrics, pd.read_csv(Path(out, "predictions.csv"))


@pytest.fixture(scope="module")
def partly(tmp_path_factory):
    """150 labels, of which that of row 2 is wrong, and that of row 3 is a class by itself."""
    frame, out = tickets(), tmp_path_factory.mktemp("partly") / "run"
    frame["label"] = frame["truth"].where(frame["id"] < 150)
    frame.loc[1, "label"] = next(name for name in WORDS if name != frame["truth"][1])
    frame.loc[2, ["text", "label", "truth"]] = "my lawyer will call", "legal", "legal"
    columns = {"text_column": ("subject", "text"), "truth_column": "truth"}
    return frame, out, *train(frame, out, min_precision=0.95, **columns)


def test_the_estimate_is_of_the_model_that_ships_and_states_its_assumption(partly):
    _, out, metrics, _ = partly
    low, high = metrics["estimated_accuracy_low"], metrics["estimated_accuracy_high"]
    assert 0.8 < low < metrics["unlabelled_accuracy"] < high < 0.99
    report = (out / "report.html").read_text()
    assert "assumes that the labelled rows were picked" in report
    assert "Rows 151 to 240 have few of the random labels or none" in report
    assert re.search(r"300, should add \d+ to \d+ points", report)


def test_doubtful_rows_are_held_back_and_the_others_have_their_words(partly):
    frame, _, metrics, table = partly
    assert list(table) == [*frame, *ADDED]
    assert table["predicted_label"][:150].tolist() == frame["label"][:150].tolist()
    new = table[150:]
    held, labelled = new[new["predicted_label"].isna()], new.dropna(subset="predicted_label")
    assert (
        len(held) and (held["id"] % 10 == 0).all() and held["reason"].str.match("held back").all()
    )
    assert metrics["labelled_share"] == pytest.approx(len(labelled) / 90)
    assert metrics["precision"] == pytest.approx(
        np.mean(labelled["predicted_label"] == labelled["truth"])
    )
    for _, row in labelled[labelled["id"] % 10 > 0].iterrows():
        assert any(word in row["reason"] for word in WORDS[row["truth"]])


def test_the_report_finds_the_wrong_label_and_the_rare_class(partly):
    frame, out, _, _ = partly
    worst = pd.read_csv(out / "suspect_labels.csv").iloc[0]
    assert (worst["row"], worst["likely_label"]) == (2, frame["truth"][1])
    assert "fewer than 5 labels, such as legal" in (out / "report.html").read_text()


def test_predicting_gives_what_the_run_gave_whatever_stands_beside_a_text(partly, cli):
    frame, out, _, table = partly
    assert cli("--predict", out, "--input", f"{out}.csv", "--output", "again.csv").code == 0
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), table, atol=1e-5)
    model, text = wordlab.load(out), "\n".join(frame.loc[201, ["subject", "text"]])
    assert model.predict([text])["confidence"][0] == pytest.approx(
        table["confidence"][201], abs=1e-5
    )
    assert model.predict(["", None])["reason"].tolist() == ["empty text"] * 2
    assert model.predict_proba([text]).idxmax(axis=1)[0] == frame["truth"][201]


def test_labels_that_say_nothing_get_no_credit():
    """Any leak from a label to its own prediction would lift the estimate above chance."""
    frame = tickets(150)
    frame["label"] = np.random.default_rng(0).choice(list("abcd"), 150)
    copies = frame.assign(text=frame["text"] + " (ticket 12345)")
    metrics, _ = train(pd.concat([frame, copies]))
    assert metrics["estimated_accuracy_low"] < 0.25 < metrics["estimated_accuracy_high"] < 0.45


def test_chosen_labels_overrule_a_keyword_but_measure_nothing():
    frame = tickets()
    keywords = {"billing": ["refund", "parcel"], "login": ["password"], "shipping": ["courier"]}
    Path("keywords.json").write_text(json.dumps(keywords))
    drawn = ["random"] * 9 + ["chosen"] * 141
    frame[:150].assign(label=frame["truth"], drawn=drawn).to_csv("chosen.csv")
    metrics, table = train(
        frame, keywords="keywords.json", reviewed="chosen.csv", min_precision=0.9
    )
    reasons = table[150:].query("text.str.contains('parcel')")["reason"]
    assert len(reasons) and reasons.str.startswith("held back, probably shipping").all()
    assert "estimated_accuracy" not in metrics and metrics["labels_needed"] == 29
    assert "There is no estimate" in (report := Path("run/report.html").read_text())
    assert "Label at least 1 more" in report and "calibration error" not in report
    assert json.loads(Path("run/summary.json").read_text())["random_labels_needed"] == 1
    assert wordlab.load("run").predict([frame["text"][201]])["reason"][0] == table["reason"][201]


def test_several_labels_with_an_encoder_whose_vectors_are_cached_by_text(bert_folder, monkeypatch):
    monkeypatch.setattr(cache, "user_cache_path", lambda name: Path("cache"))
    encoded, embed = [], Reader.embed
    monkeypatch.setattr(Reader, "embed", lambda *a: encoded.extend(a[1]) or embed(*a))
    frame = tickets(100)
    for word in ("great", "poor"):
        frame[word] = frame["text"].str.contains(word).astype(int).where(frame["id"] < 80)
    _, table = train(frame, label_column=("great", "poor"), encoder=bert_folder)
    wanted = [";".join(w for w in ("great", "poor") if w in text) for text in frame["text"]]
    assert table["predicted_label"].fillna("").tolist() == wanted and len(encoded) == 100
    both = wordlab.load("run").predict(["great box but poor"]).iloc[0]
    assert both["predicted_label"] == "great;poor" and both["reason"].startswith(
        ("great (", "poor (")
    )

    encoded.clear()
    flags = frame[["great", "poor"]][::-1]
    model = TextClassifier(bert_folder).fit(
        [*frame["text"][::-1], "new"], [*flags.values, [-1, -1]]
    )
    assert encoded == ["new"]
    assert model.predict(["a great thing", "the box"]).tolist() == [[1, 0], [0, 0]]


def test_the_estimator_keeps_scikit_learns_conventions():
    frame = tickets()
    truth = frame["truth"].map({"billing": 10, "login": 2, "shipping": 7})
    model = clone(TextClassifier(random_state=1)).fit(
        frame["text"], truth.where(frame["id"] < 150, -1)
    )
    model = pickle.loads(pickle.dumps(model))
    assert model.classes_.tolist() == [2, 7, 10]
    assert (
        model.estimate_.low < model.score(frame["text"][150:], truth[150:]) < model.estimate_.high
    )
    probabilities = model.predict_proba(["wrong invoice", "", "lost password"])
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities.argmax(axis=1)[[0, 2]].tolist() == [2, 0]
    with pytest.raises(wordlab.InputError, match="one label for each"):
        model.fit(["a", "b"], [1])
