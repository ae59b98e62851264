"""The review together with an encoder, a full disk, LibreOffice, and the system's processes."""

import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import wordlab
from wordlab.experiments import classifier
from wordlab.experiments.review import worker
from wordlab.experiments.review.server import create_app, opened
from wordlab.research.data.io.outputs import write_form
from wordlab.research.data.io.tables import Table, read_table
from wordlab.research.tasks.labelling.inputs.label_files import read_labels
from wordlab.research.tasks.pretrained import cache

pytestmark = pytest.mark.slow

LAUNCH = Path(__file__).parents[3] / "launch.py"


def post(client, what, **body):
    reply = client.post(f"/api/{what}", json=body)
    assert reply.status_code == 200, reply.json
    return reply.json


def state(client):
    return client.get("/api/state").json["state"]


def answer_next(client, label_of):
    item = state(client)["next"]
    labels = [label_of(item)]
    return post(client, "answer", id=item["id"], labels=labels, shown=None, new=True)


def test_a_retraining_with_an_encoder(reviews, bert_folder, in_process, monkeypatch):
    monkeypatch.setattr(cache, "user_cache_path", lambda name: Path("cache"))
    in_process()
    rows = pd.read_csv(reviews).dropna().reset_index(drop=True)
    truth = np.where(rows["Label"] == "Good", "good", "bad")
    pd.DataFrame({"text": rows["Text"], "label": pd.Series(truth[:6])}).to_csv("data.csv")
    settings = {"encoder": str(bert_folder), "folds": 2, "review_size": 24, "random_share": 0.5}
    classifier.run(classifier.Config(data="data.csv", **settings, out="run"))
    with opened(Path("run")) as workspace:
        client = create_app(workspace, "").test_client()
        for _ in range(24):
            answer_next(client, lambda item: truth[item["row"] - 1])
        post(client, "rename", old="bad", new="poor")
        post(client, "retrain")
        while (now := state(client))["retraining"]["status"] == "running":
            time.sleep(0.2)
    assert now["retraining"]["status"] == "finished", now["retraining"]
    assert (now["trained_on"], now["classes"]) == (30, ["good", "poor"])
    assert np.load(workspace.latest.folder / "classifier.npz")["example_vectors"].shape[1] == 16
    shutil.rmtree(bert_folder)  # the round has its own copy
    predicted = wordlab.load(workspace.latest.folder).predict(rows["Text"])["predicted_label"]
    assert np.mean((predicted == "good") == (truth == "good")) > 0.8


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's files")
def test_a_save_on_a_full_disk_says_so_and_loses_nothing(browser, run):
    """The system refuses to let the server's files grow, as it does when the disk is full."""
    from playwright.sync_api import expect

    def files():
        return {path.name: path.read_bytes() for path in answers.parent.iterdir()}

    def send(keys, where, message):
        page.locator("body:not(.settling)").wait_for()
        page.keyboard.type(keys)
        expect(page.locator(where)).to_contain_text(message, timeout=60_000)

    command = [sys.executable, LAUNCH, "--review", run, "--no-browser"]
    answers, page = Path(f"{run}-review/answers.csv"), browser.new_page()
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.goto(server.stdout.readline().split()[-1] + "#label")
            (card := page.locator("#label .card[data-row]")).wait_for()
            send("one\n", "#saved", "Saved row")
            before, row = files(), card.get_attribute("data-row")
            usual = server.rlimit(psutil.RLIMIT_FSIZE)
            server.rlimit(psutil.RLIMIT_FSIZE, (answers.stat().st_size + 9, usual[1]))
            send("one\n", "#problem", "Check the free space")
            expect(page.locator("#problem")).to_contain_text("Not saved")
            assert (files(), card.get_attribute("data-row")) == (before, row)

            # The new answers.csv would fit, and state.json would not.
            page.get_by_role("link", name="Classes").click()
            page.get_by_label("Name of one").fill("uno")
            send("\n", "#problem", "state.json")
            assert files() == before

            server.rlimit(psutil.RLIMIT_FSIZE, usual)
            send("\n", "#saved", "is now")
            page.get_by_role("link", name="Label", exact=True).click()
            expect(card).to_be_visible()
            card.get_by_role("combobox").clear()  # what was typed is kept too
            send("uno\n", "#saved", f"Saved row {row} as")
        finally:
            page.close()
            server.kill()
    assert pd.read_csv(answers)["label"].tolist() == ["uno", "uno"]


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice: `make office`")
def test_a_filled_in_workbook_that_libreoffice_has_saved(run, tickets):
    table = read_table(run / "review.xlsx", ["text"])
    texts = pd.read_csv(tickets[0], keep_default_na=False)["text"].tolist()
    rows = {int(cells[0]): cells for cells in table.rows}
    rows |= {row: [row, texts[row - 1], "", "chosen"] for row in {1, 2, 3, 4} - rows.keys()}
    names = ["Rückgabe", "007", "1/2", "=sum", "true"]
    filled = [[row, text, names[row % 5], how] for row, (_, text, _, how) in rows.items()]
    write_form(Path("review.xlsx"), Table("", table.columns, filled), "label", names)
    profile = f"-env:UserInstallation={Path('profile').resolve().as_uri()}"
    convert = ["--headless", "--convert-to", "xlsx", "--outdir", run, "review.xlsx"]
    subprocess.run(["soffice", profile, *convert], check=True, capture_output=True, timeout=600)
    with zipfile.ZipFile(run / "review.xlsx") as saved:
        assert b"LibreOffice" in saved.read("docProps/app.xml")

    meant = [(texts[row - 1], (label,), how) for row, _, label, how in filled]
    assert [
        (a.text, a.labels, a.drawn) for a in read_labels(run / "review.xlsx", texts)[0]
    ] == meant
    with opened(run) as workspace:
        assert [(a.text, a.labels, a.drawn) for a in workspace.answers.values()] == meant


def test_the_worker_ends_with_its_server_and_reads_no_input():
    script = f"import sys, {worker.__name__} as w; print(flush=True); w.end_with(int(sys.argv[1]))"
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as server:
        command = [sys.executable, "-c", script, str(server.pid)]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as child:
            try:
                child.stdout.readline()
                with pytest.raises(subprocess.TimeoutExpired):
                    child.wait(0.5)
                server.kill()  # and nobody waits for it yet
                assert child.wait(60) == 1
            finally:
                child.kill()
