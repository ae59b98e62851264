"""`new_subjects`, and --predict with --report, --truth-column and --min-confidence."""

import json
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wordlab
from wordlab.experiments.classifier import Config, run
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.monitoring import subjects, tally

pytestmark = pytest.mark.slow

WORDS = {
    "billing": "refund invoice charged payment price receipt fee discount coupon tax bill cost",
    "login": "password locked account username reset code email profile token session pin key",
    "shipping": "parcel courier tracking late address depot van doorstep postage box route stamp",
    "garden": "rose tulip soil spade hedge lawn compost seed weed orchard shrub pond",
    "space": "comet orbit rocket planet galaxy lunar nebula crater solar meteor probe star",
}
KNOWN = ["billing", "login", "shipping"]
FILLER = [first + second for first in "bcdfghjklm" for second in ("ab", "ed", "ix", "ol", "um")]
RELEASED = Path(__file__).parents[1] / "fixtures/release-2"


def rows(seed, **sizes):
    rng = random.Random(seed)
    labels = [label for label, size in sizes.items() for _ in range(size)]
    rng.shuffle(labels)
    words = [rng.sample(WORDS[label].split(), 4) + rng.sample(FILLER, 3) for label in labels]
    return pd.DataFrame({"text": [" ".join(rng.sample(x, 7)) for x in words], "truth": labels})


def usual(seed, size=50, **others):
    return rows(seed, **dict.fromkeys(KNOWN, size) | others)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out, frame = tmp_path_factory.mktemp("new_texts") / "run", usual(0, 130)
    frame["label"] = frame.pop("truth").where(frame.index < 60)
    frame.to_csv(data := out.with_suffix(".csv"), index=False)
    run(Config(data=data, out=out, folds=3))
    return out


@pytest.fixture(scope="module")
def model(folder):
    return wordlab.load(folder)


@pytest.fixture
def predict(cli, folder):
    def call(frame, *flags, model=folder):
        frame.to_csv("new.csv", index=False)
        return cli("--predict", model, "--input", "new.csv", "--output", "out.csv", *flags)

    return call


def page_text():
    return re.sub(r"(<[^>]*>|\s)+", " ", Path("new.html").read_text())


@pytest.mark.parametrize("sizes", [{"garden": 30}, {"garden": 40, "space": 25}])
def test_each_new_subject_is_one_row_with_its_positions(model, sizes):
    frame = usual(1, **sizes)
    frame = pd.concat([pd.DataFrame({"text": ["", None]}), frame, frame[:20]], ignore_index=True)
    found = model.new_subjects(frame["text"].set_axis(frame.index + 7))
    assert list(found.columns) == ["name", "size", "rows"] and len(found) == len(sizes)
    for (name, size, places), label in zip(found.to_numpy(), sizes, strict=True):
        assert places == frame.index[frame["truth"] == label].tolist() and size == len(places)
        assert name.split()[0] in WORDS[label].split()


LETTER = "Dear Sir, I hereby demand a copy of all the personal data that you hold on me. Yours, {}"
NOTHING_NEW = {
    "alike": lambda: usual(2)["text"],
    "grown": lambda: usual(2, 15, login=200)["text"],
    "training": lambda: usual(0, 130)["text"],
    "more than before": lambda: usual(2, 600)["text"],
    "form letter": lambda: [*usual(2)["text"], *map(LETTER.format, FILLER)],
    "copies": lambda: [*usual(2)["text"], *[f"Where is the moon rocket? #{n}" for n in range(40)]],
    "habits": lambda: [
        f"Dear {FILLER[n % 4]}, {text}. Sent from my little phone" if n % 2 else text
        for n, text in enumerate(usual(2)["text"])
    ],
    "empty answers": lambda: [*usual(2)["text"], *["no comment", "none", "n/a", "nothing"] * 9],
    "few": lambda: ["comet orbit", "", None],
    "none": list,
}


@pytest.mark.parametrize("kind", NOTHING_NEW)
def test_no_false_alarm(model, kind):
    found = model.new_subjects(NOTHING_NEW[kind]())
    assert found.empty and list(found.columns) == ["name", "size", "rows"]


def test_texts_beyond_the_searched_sample_join_their_subject(model, monkeypatch):
    monkeypatch.setattr(subjects, "_MOST_NEW", 120)
    frame = usual(3, garden=60)
    (places,) = model.new_subjects("Hello team! " + frame["text"])["rows"]
    assert places == frame.index[frame["truth"] == "garden"].tolist()


def test_the_report_names_subjects_and_marks_only_real_shifts(predict, monkeypatch):
    assert predict(pd.concat([usual(4)] * 5), "--report", "new.html").code == 0
    assert "No new subject" in (page := page_text()) and "None of 3 shares shifted" in page
    assert "no clear shift" in page and "sample" not in page

    monkeypatch.setattr(tally, "_SAMPLE", 250)
    frame = usual(4, 20, login=200, space=60)
    frame["text"] += " <b>" * (frame["truth"] == "space").to_numpy(object)
    ended = predict(frame, "--report", "new.html")
    assert "1 group(s)" in (page := page_text()) and "New subject: " in ended.err
    assert re.search(r"login 0\.3\d+ 0\.3\d+ 0\.[6-8]\d+ up", page) and "It fell" in page
    assert "random sample of 250" in page and "&lt;b&gt;" in page


def test_a_weak_cross_validation_is_no_shift_but_what_lies_beyond_it_is(predict):
    usual(8, 20).rename(columns={"truth": "label"}).to_csv("all.csv", index=False)
    run(Config(data="all.csv", out="all", folds=2))
    stored = dict(np.load(path := "all/validation_0.npz"))
    stored["confidence"][:30] = 0.4  # as where the folds hold most of a class out at once
    np.savez(path, **stored)
    flags = "--report", "new.html", "--min-confidence", 0.5
    predict(usual(9, 100), *flags, model="all")
    assert "None of 4 shares" in (page := page_text()) and "no clear shift" in page
    assert "(held back) 0.000 0.500 0.0" in page
    predict(usual(9, 10, login=200), *flags, model="all")
    assert re.search(r"login 0\.333 0\.\d+ 0\.9\d+ up", page_text())


def test_a_run_from_keywords_is_not_held_to_its_confidence_in_its_own_texts(predict):
    usual(8, 30)[["text"]].to_csv("texts.csv", index=False)
    Path("words.json").write_text(json.dumps({name: WORDS[name].split()[:3] for name in KNOWN}))
    run(Config(data="texts.csv", keywords="words.json", out="guessed"))
    usual_confidence = pd.read_csv("guessed/predictions.csv")["confidence"].quantile(0.3)
    flags = "--report", "new.html", "--min-confidence", usual_confidence
    predict(usual(9, 60, space=300), *flags, model="guessed")
    assert pd.read_csv("out.csv")["predicted_label"].isna().mean() > 0.6
    assert "None of 4 shares" in (page := page_text()) and "It fell" not in page
    assert "surer of its own texts" in page
    predict(usual(9, 10, login=200), *flags, model="guessed")
    assert re.search(r"login( 0\.\d+){3} up", page_text())


def test_scores_follow_the_runs_rules_and_count_held_back_rows(predict, model):
    taught = usual(0, 130)[:10]
    frame = pd.concat([taught, usual(5, 10, space=6)], ignore_index=True)
    frame.loc[len(frame)], frame.loc[len(frame)] = ["refund fee", None], ["", "login"]
    typed = frame.assign(truth=frame["truth"].str.upper())
    flags = "--truth-column", "truth", "--min-confidence", 0.9, "--report", "new.html"
    ended, out = predict(typed, *flags), pd.read_csv("out.csv")
    held = out["reason"].str.startswith("held back")
    assert held.any() and held.equals(out["confidence"] < 0.9)
    assert model.predict(frame["text"], min_confidence=0.9)["predicted_label"][held].isna().all()
    right = (out["predicted_label"] == frame["truth"])[:46]
    assert f"All rows: accuracy {right.mean():.3f}" in ended.err
    assert f"not labelled in training: accuracy {right[10:].mean():.3f}" in ended.err
    assert f"counts {held[:46].sum()} held-back rows as wrong" in ended.err
    assert "6 true label(s) name no class" in ended.err and "1 row(s) have no true" in ended.err
    assert "Rows labelled in training 10 1.000" in page_text()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--truth-column", "missing"], "--truth-column"),
        (["--truth-column", "text"], "holds the texts"),
        (["--min-confidence", "90"], "--min-confidence cannot be"),
        (["--report", "new.csv"], "End its name in .html"),
        (["--report", "RUN/report.html"], "--report would overwrite"),
    ],
)
def test_a_slip_is_refused_before_the_work(predict, folder, flags, said):
    ended = predict(usual(6, 2), *(flag.replace("RUN", str(folder)) for flag in flags))
    assert ended.code == 2 and said in ended.err and not Path("out.csv").exists()


def test_an_export_says_that_it_needs_the_run(predict, model):
    model.export("bare")
    with pytest.raises(InputError, match="whole run"):
        wordlab.load("bare").new_subjects(["comet"])
    assert predict(usual(6, 5), "--report", "new.html", model="bare").code == 0
    assert "give --predict the whole run" in page_text() and "login 5 0.333" in page_text()


@pytest.mark.parametrize("name", ["classifier_encoder", "groups", "several"])
def test_a_released_run_gets_a_report(predict, name):
    shutil.copytree(RELEASED / "finished" / name, "old")
    frame = usual(7, 5)
    ended = predict(frame, "--report", "new.html", "--truth-column", "truth", model="old")
    assert ended.code == 0 and "In training it was" in page_text()
