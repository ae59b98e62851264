import json

import pandas as pd

import wordlab
from wordlab.research.tasks.labelling.keywords.files import read_keywords


def test_the_groups_are_the_classes_and_are_named_by_their_words(grouped, tickets):
    rows = pd.read_csv(grouped / "predictions.csv").assign(truth=tickets[1]).dropna()
    assert json.loads((grouped / "result.json").read_text())["metrics"]["topics"] == 3
    assert len(rows.groupby(["predicted_label", "truth"])) == 3
    report = (grouped / "report.html").read_text()
    for name, members in rows.groupby("predicted_label"):
        others = rows.drop(members.index)
        for phrase in name.split(" / "):
            assert members["text"].str.contains(phrase).any()
            assert not others["text"].str.contains(phrase).any()
        assert name in report


def test_new_texts_get_the_same_groups(grouped):
    rows = pd.read_csv(grouped / "predictions.csv").dropna()
    again = wordlab.load(grouped).predict(rows["text"] + " thanks")
    assert again["predicted_label"].tolist() == rows["predicted_label"].tolist()


def test_the_draft_keywords_can_be_passed_straight_back(grouped, tickets, cli):
    draft = grouped / "draft_keywords.yaml"
    names = pd.read_csv(grouped / "predictions.csv")["predicted_label"].dropna()
    assert set(read_keywords(draft).classes) == set(names)
    ended = cli("--experiment", "classifier", "--data", tickets[0], "--keywords", draft, "--check")
    assert ended.code == 0 and "No classes clash" in ended.out and "refused" not in ended.out


def test_more_groups_than_texts_are_refused(tickets, cli):
    ended = cli("--experiment", "classifier", "--data", tickets[0], "--topics", 400)
    assert ended.code == 2 and "lower --topics" in ended.err


def test_the_versions_of_the_rules_are_no_flags(cli):
    shown = cli("--experiment", "classifier", "--help").out
    assert "--topics" in shown and "-version" not in shown
