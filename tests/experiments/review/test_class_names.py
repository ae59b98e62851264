"""From --classes through the page to a retrained run."""

import json
import threading
import time
from pathlib import Path

import pandas as pd
import pytest

import wordlab
from wordlab.experiments.review.retraining import Retraining
from wordlab.experiments.review.views import progress
from wordlab.experiments.review.workspace import Workspace

CLASSES = "billing: invoice or refund\nlogin: password\nparcel_tracking:\nmortgage:\n"


@pytest.mark.slow
def test_retraining_keeps_the_descriptions_of_renamed_and_merged_classes(cli, tickets, in_process):
    Path("classes.yaml").write_text(CLASSES)
    Path("keywords.yaml").write_text("Login: [account]")
    flags = "--data", str(tickets[0]), "--classes", "classes.yaml", "--keywords", "keywords.yaml"
    ended = cli("--experiment", "classifier", *flags, "--out", "run")
    assert ended.code == 0, ended.err
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["labels"], summary["estimate"]) == (0, None)
    assert len(pd.read_csv("run/predictions.csv")) == len(tickets[1])
    Path("classes.yaml").unlink()

    (folder := Path("run-review").resolve()).mkdir()
    workspace = Workspace(Path("run").resolve(), folder)
    assert workspace.classes() == ["billing", "login", "mortgage", "parcel_tracking"]
    workspace.rename("parcel_tracking", "B")
    workspace.rename("billing", "A")
    workspace.rename("mortgage", "A")
    in_process()
    (retraining := Retraining(workspace, threading.Lock())).start()
    while retraining.status()["status"] == "running":
        time.sleep(0.02)
    assert retraining.status()["status"] == "finished", retraining.status()
    new = ["a refund of the invoice", "parcel delivery", "my password"]
    found = wordlab.load(workspace.latest.folder).predict(new)
    assert found["predicted_label"].tolist() == ["A", "B", "login"]


@pytest.mark.slow
@pytest.mark.parametrize("with_encoder", [False, True])
def test_several_labels_a_row_are_predicted_as_the_run_gave_them(
    with_encoder, cli, tickets, bert_folder
):
    Path("classes.yaml").write_text(CLASSES)
    flags = "--data", str(tickets[0]), "--classes", "classes.yaml", "--multi-label"
    flags += ("--encoder", str(bert_folder)) * with_encoder
    ended = cli("--experiment", "classifier", *flags, "--out", "run")
    assert ended.code == 0, ended.err
    table, model = pd.read_csv("run/predictions.csv").dropna(), wordlab.load("run")
    assert model.predict(table["text"])["predicted_label"].tolist() == [*table["predicted_label"]]
    if not with_encoder:
        both = model.predict(["invoice refund parcel tracking"])["predicted_label"]
        assert both.tolist() == ["billing;parcel_tracking"]


@pytest.mark.slow
def test_a_run_from_names_is_exported_and_has_no_corrected_shares(cli, tickets):
    Path("classes.yaml").write_text(CLASSES)
    flags = "--data", str(tickets[0]), "--classes", "classes.yaml"
    assert cli("--experiment", "classifier", *flags, "--out", "run").code == 0
    assert cli("--export", "run", "--output", "model").code == 0
    assert wordlab.load("model").predict(["my password"])["predicted_label"].tolist() == ["login"]
    cli("--shares", "run", "--output", "shares.csv")
    shares = pd.read_csv("shares.csv")
    assert shares["share"].isna().all()
    assert set(shares["rows"]) == {len(tickets[1]) - 1}


@pytest.mark.slow
def test_rows_that_are_skipped_in_a_sheet_or_the_page_widen_the_shares(cli, tickets, in_process):
    Path("classes.yaml").write_text(CLASSES)
    flags = "--data", str(tickets[0]), "--classes", "classes.yaml", "--random-share", "1"
    assert cli("--experiment", "classifier", *flags, "--out", "run").code == 0
    sheet = pd.read_csv("run/review.csv")
    sheet["label"] = [tickets[1][row - 1] for row in sheet["row"]]
    sheet.loc[[3, 5, *range(40, 100)], "label"] = ""
    sheet.to_csv("run/review.csv", index=False)
    (folder := Path("run-review").resolve()).mkdir()
    workspace = Workspace(Path("run").resolve(), folder)
    workspace.skip([workspace.first.drawn[40]], True)
    in_process()
    (retraining := Retraining(workspace, threading.Lock())).start()
    while retraining.status()["status"] == "running":
        time.sleep(0.02)
    report = (workspace.latest.folder / "report.html").read_text()
    for said in (cli("--shares", "run-review").err, report, progress(workspace)["shares"]["about"]):
        assert "3 random row(s) were skipped" in said
