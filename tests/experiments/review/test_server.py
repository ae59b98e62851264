import io
import json
import os
import socket
import threading
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest

from wordlab.experiments import classifier
from wordlab.experiments.review import retraining
from wordlab.experiments.review.server import create_app, opened
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.inputs.label_files import read_labels
from wordlab.research.tasks.labelling.review.worklist import read_worklist, write_worklist

pytestmark = pytest.mark.slow


class Page:
    """What the page's script does, without a browser."""

    def __init__(self, run):
        self.stack = ExitStack()
        self.space = self.stack.enter_context(opened(run))
        self.client = create_app(self.space, "secret").test_client()
        self.get("state")

    def _read(self, reply, status):
        assert reply.status_code == status, reply.json
        self.state = reply.json.get("state") or self.state
        return reply.json.get("result", reply.json.get("error"))

    def get(self, what, **query):
        return self._read(self.client.get(f"/api/{what}", query_string=query | SECRET), 200)

    def post(self, what, status=200, **body):
        return self._read(self.client.post(f"/api/{what}", json=body, query_string=SECRET), status)

    def answer(self, item, *labels, status=200, new=True):
        shown = {"id": item["id"], "shown": item["labels"], "random": item["random"]}
        return self.post("answer", status, labels=labels, new=new, **shown)

    def row(self, number):
        return self.get("rows", start=number - 1)["items"][0]

    def download(self, kind):
        content = io.BytesIO(self.client.get(f"/labelled.{kind}", query_string=SECRET).data)
        return pd.read_csv(content, dtype=str, keep_default_na=False) if kind == "csv" else content


SECRET = {"token": "secret"}


@pytest.fixture
def open_page():
    pages = []

    def reopen(run):
        if pages:
            pages.pop().stack.close()
        pages.append(Page(run))
        return pages[0]

    yield reopen
    for page in pages:
        page.stack.close()


@pytest.fixture
def page(run, open_page):
    return open_page(run)


def test_only_the_holder_of_the_token_on_the_page_itself_is_served(page):
    body = {"name": "intruder"}
    for path in ("/", "/api/rows", "/labelled.csv"):
        assert page.client.get(path).status_code == 403
        assert page.client.get(path, query_string={"token": "sécret"}).status_code == 403
        other_host = page.client.get(path, query_string=SECRET, headers={"Host": "site.test"})
        assert other_host.status_code == 400
    for origin in ("http://site.test", "http://localhost:1", "null"):
        sent = {"json": body, "query_string": SECRET, "headers": {"Origin": origin}}
        assert page.client.post("/api/add_class", **sent).status_code == 403
    assert page.client.post("/api/add_class", json=body).status_code == 403
    assert "intruder" not in page.space.classes()
    assert os.name == "nt" or page.space.folder.stat().st_mode & 0o077 == 0


def test_answers_are_in_a_table_that_reviewed_reads_and_outlast_the_server(
    page, run, tickets, open_page
):
    names = ["=sum", "naïve, “quoted”", "a;b", "007"]
    for number, name in enumerate(names, 1):
        page.answer(page.row(number), name)
    texts = pd.read_csv(tickets[0], keep_default_na=False)["text"].tolist()
    saved, _ = read_labels(page.space.file.path, texts)
    assert [(a.text, *a.labels) for a in saved] == list(zip(texts, names, strict=False))
    assert "\n=" not in (table := page.space.file.path.read_text()) and ",=" not in table
    page = open_page(run)
    assert [page.row(number)["labels"] for number in range(1, 5)] == [[name] for name in names]


def test_no_screen_shows_the_guess_for_a_random_row_until_it_is_labelled(page, run):
    sheet = pd.read_csv(run / "review.csv")
    random = set(sheet["row"][sheet["drawn"] == "random"])
    for name in page.state["classes"]:
        for start in (0, 50):
            assert not random & {
                i["row"] for i in page.get("rows", name=name, start=start)["items"]
            }
    for row, drawn in zip(sheet["row"], sheet["drawn"], strict=True):
        item = page.state["next"]
        assert (item["row"], item["random"]) == (row, drawn == "random")
        assert bool(item["suggestions"]) == bool(item["predicted"]) == (drawn == "chosen")
        assert all(suggestion["reason"] for suggestion in item["suggestions"])
        page.answer(item, "first")
        page.answer(page.get("text", id=item["id"]), "corrected")
    assert page.state["next"] is None
    assert pd.read_csv(page.space.file.path)["drawn"].tolist() == sheet["drawn"].tolist()


def test_a_second_tab_cannot_overwrite_an_answer_or_revive_a_class_unawares(page):
    stale = page.state["next"]
    page.answer(stale, "one")
    assert "“one”" in page.answer(stale, "two", status=409)
    page.post("rename", old="one", new="uno")
    assert "renamed" in page.answer(page.state["next"], "one", status=409, new=False)
    assert pd.read_csv(page.space.file.path)["label"].tolist() == ["uno"]


def test_a_save_that_fails_says_so_and_leaves_the_table_whole(page, monkeypatch):
    page.answer(page.state["next"], "one")
    before, item = page.space.file.path.read_bytes(), page.state["next"]

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space" in page.answer(item, "two", status=507)
    page.get("state")
    assert (page.state["labels"], page.state["next"]) == (1, item)
    assert page.space.file.path.read_bytes() == before


def test_groups_are_named_merged_and_parted_again(page, tickets):
    first, second, third = page.get("groups")["groups"]
    examples = [text["id"] for text in first["typical"]]
    page.post("name_group", group=first["name"], name=" One ", examples=examples[:2])
    page.post("name_group", group=second["name"], name="one", examples=[])
    assert (page.state["labels"], set(page.state["classes"])) == (2, {"One", third["name"]})
    counts = page.download("csv")["predicted_label"].value_counts()
    assert counts["One"] == first["size"] + second["size"]
    page.post("name_group", group=second["name"], name="two", examples=[])
    page.post("rename", old="One", new="ONE")
    listed = {entry["name"]: entry["labelled"] for entry in page.get("classes")}
    assert listed == {"ONE": 2, "two": 0, third["name"]: 0}


def test_the_list_is_searched_filtered_and_sorted(page):
    assert [item["row"] for item in page.get("rows", words="ONERROR refund")["items"]] == [1]
    assert page.get("rows", words=".*")["total"] == 0
    page.answer(page.row(2), "mine")
    for query in ({"name": "mine"}, {"status": "labelled"}):
        assert [item["row"] for item in page.get("rows", **query)["items"]] == [2]
    confidence = [item["confidence"] for item in page.get("rows", order="unsure")["items"]]
    assert confidence == sorted(confidence) and confidence[0] < confidence[9]
    below = page.get("rows", below=confidence[9])["items"]
    assert below and all(item["confidence"] < confidence[9] for item in below)


def test_the_download_has_every_row_and_column_with_the_newest_answers(page, tickets):
    from python_calamine import CalamineWorkbook

    page.answer(page.row(10), "mine")
    table, data = page.download("csv"), pd.read_csv(tickets[0], dtype=str, keep_default_na=False)
    assert table["code"].equals(data["code"])
    assert table.index[table["predicted_label"] == "mine"].tolist() == [9, len(data) - 1]
    cells = CalamineWorkbook.from_filelike(page.download("xlsx")).get_sheet_by_index(0).to_python()
    assert [row[:2] for row in cells[1:]] == data.to_numpy().tolist()


def test_spreadsheets_and_the_page_can_be_mixed(page, run, open_page):
    sheet = pd.read_csv(run / "review.csv", keep_default_na=False)
    sheet.loc[:1, "label"] = "from the sheet"
    sheet.to_csv(run / "review.csv", sep=";", index=False)
    page.get("state")
    assert (page.state["labels"], page.state["next"]["row"]) == (2, sheet["row"][2])
    page.answer(page.get("rows", status="labelled")["items"][0], "from the page")
    page = open_page(run)
    answers = pd.read_csv(path := page.space.file.path)
    assert sorted(answers["label"]) == ["from the page", "from the sheet"]

    answers.assign(label="edited", note="keep me").to_csv(path, sep=";", index=False)
    page.answer(page.state["next"], "new")
    assert pd.read_csv(path)["label"].tolist() == ["edited", "edited", "new"]
    assert any("keep me" in copy.read_text() for copy in path.parent.glob("answers-*.csv"))


def test_several_labels_and_renamed_classes_reach_the_next_run(tickets, open_page, cli):
    data = pd.read_csv(tickets[0], keep_default_na=False).assign(label="")
    data.loc[4:21, "label"] = [f"{name};ticket" for name in tickets[1][4:22]]
    data.to_csv("data.csv", index=False)
    Path("words.json").write_text('{"billing": ["invoice"], "login": ["password"]}')
    given = {"data": "data.csv", "keywords": "words.json", "multi_label": True}
    classifier.run(classifier.Config(**given, out="run"))
    page = open_page(Path("run"))
    page.answer(page.row(1), "billing", "urgent")
    page.answer(page.row(2))
    assert "Semicolons" in page.answer(page.row(3), "a;b", status=400)
    page.post("rename", old="billing", new="money")
    page.post("rename", old="shipping", new="login")

    name = page.space.begin_round()
    assert cli(*retraining._flags(page.space, name)).code == 0
    folder = page.space.folder / name
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["classes"], summary["labels"]) == (["login", "money", "ticket", "urgent"], 20)
    labels = pd.read_csv(folder / "predictions.csv", keep_default_na=False)["predicted_label"]
    assert labels[[0, 1, 6]].tolist() == ["money;urgent", "", "login;ticket"]
    parts = page.download("csv")["reason"].str.extractall(r"(?:^|; )(\w+) \(")[0]
    assert set(parts) == {"login", "money", "ticket"}


def test_a_folder_of_the_release_keeps_its_draws_and_forgets_false_ones(run, open_page):
    """That version saved a confirmed label of the data as random, and kept no list of draws."""
    columns = read_worklist(run).drop_columns("id").to_pydict()
    place = columns["turn"].index(-1)
    columns["given"][place], columns["random"][place] = ["given"], True
    write_worklist(run, columns)
    page = open_page(run)
    page.answer(page.row(place + 1), "given")
    for _ in range(2):
        page.answer(drawn := page.state["next"], "mine")
    path, state = page.space.file.path, page.space.folder / "state.json"
    path.write_text(path.read_text("utf-8").replace("given,given", "given,random"), "utf-8")
    stored = json.loads(state.read_text())
    state.write_text(json.dumps({name: stored[name] for name in stored.keys() - {"drawn"}}))
    page = open_page(run)
    assert pd.read_csv(path)["drawn"].tolist() == ["given", "chosen", "random"]
    page.post("answer", id=drawn["id"], labels=None, shown=["mine"])
    assert page.state["next"] == drawn


def test_new_reviewed_files_with_a_saved_config_warn_of_the_old_ones(run, cli):
    config = json.loads((run / "config.json").read_text())
    config["settings"]["reviewed"] = [str(Path("old.csv").resolve())]
    Path("config.json").write_text(json.dumps(config))
    warning = "old.csv are dropped. To keep them, give --reviewed"
    assert warning in cli("--config", "config.json", "--reviewed", "new.csv").err
    assert warning not in cli("--config", "config.json", "--reviewed", "old.csv", "new.csv").err


def test_retraining_needs_something_new(page):
    with pytest.raises(InputError, match="Label some texts first"):
        retraining.Retraining(page.space, threading.Lock()).start()


def test_a_busy_port_another_kind_of_run_and_a_second_server_get_a_message(page, run, cli):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        ended = cli("--review", run, "--port", busy.getsockname()[1], "--no-browser")
    assert ended.code == 2 and "in use" in ended.err and "--port" in ended.err
    for named in (run, page.space.folder):
        ended = cli("--review", named, "--no-browser")
        assert ended.code == 2 and "another process" in ended.err
    config = json.loads((run / "config.json").read_text()) | {"experiment": "word2vec"}
    Path("other").mkdir()
    Path("other/config.json").write_text(json.dumps(config))
    ended = cli("--review", "other", "--no-browser")
    assert ended.code == 2 and "word2vec run" in ended.err and not Path("other-review").exists()
