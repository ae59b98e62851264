"""The whole job in Chromium, by keyboard, with the true labels standing in for the user."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

pytestmark = pytest.mark.slow

LAUNCH = Path(__file__).parents[3] / "launch.py"
expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)


@pytest.fixture
def serve():
    """Start `--review` as a user does, after killing the one before. Gives its address."""
    servers = []

    def stop():
        for server in servers:
            server.kill()
            server.communicate()
        servers.clear()

    def start(run):
        stop()
        command = [sys.executable, LAUNCH, "--review", run, "--no-browser"]
        servers.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return servers[0].stdout.readline().split()[-1]

    yield start
    stop()


def row_in_view(page):
    return int(page.locator("#label .card").get_attribute("data-row"))


def label_by_number(page, truth):
    row = row_in_view(page)
    page.keyboard.press(str(1 + ["billing", "login", "shipping"].index(truth[row - 1])))
    expect(page.locator("#saved")).to_contain_text(f"Saved row {row} as")


def test_from_an_unlabelled_file_to_the_download(browser, serve, run, tickets):
    data, truth = Path(shutil.copy(tickets[0], "tickets.csv")).resolve(), tickets[1]
    config = json.loads((run / "config.json").read_text())
    config["settings"]["data"] = str(data)
    (run / "config.json").write_text(json.dumps(config))
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(serve(run))
    keys, saved, card = page.keyboard, page.locator("#saved"), page.locator("#label .card")

    # Name the groups. Enter saves one and moves to the next.
    names = pd.read_csv(run / "predictions.csv")["predicted_label"]
    meaning = dict(zip(names, truth, strict=True))
    page.locator(".group .naming input").first.select_text()
    for _ in range(3):
        name = meaning[page.locator("input:focus").input_value()]
        keys.type(f"{name}\n")
        expect(saved).to_contain_text(name)

    # Accept, undo, skip, and add a class by typing; then merge it away.
    page.get_by_role("link", name="Label", exact=True).press("Enter")
    expect(card.locator(".active .reason")).to_contain_text("words:")
    first = row_in_view(page)
    keys.press("Enter")
    expect(card.locator(".about")).to_contain_text("drawn at random")
    expect(card.locator(".chance, .active")).to_have_count(0)
    page.reload()
    expect(card).to_be_visible()
    keys.press("ArrowLeft")
    expect(card).to_have_attribute("data-row", str(first))
    keys.press("ArrowRight")
    expect(saved).to_contain_text("Skipped")
    meant = truth[row_in_view(page) - 1]
    keys.type("<i>typo\n")
    expect(saved).to_contain_text("<i>typo")
    page.get_by_role("link", name="Classes").press("Enter")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_label("Name of <i>typo").fill(meant)
    keys.press("Enter")
    expect(page.locator("#classes tbody tr")).to_have_count(3)

    # A killed server loses nothing, and the page does not pretend to have saved.
    page.get_by_role("link", name="Label", exact=True).press("Enter")
    expect(card).to_be_visible()
    label_by_number(page, truth)
    tally, row, address = page.locator("#tally").inner_text(), row_in_view(page), serve(run)
    keys.press("1")
    expect(page.locator("#problem")).to_contain_text("Not saved")
    assert row_in_view(page) == row
    page.goto(address)
    expect(page.locator("#tally")).to_have_text(tally)
    expect(card).to_have_attribute("data-row", str(row))
    while card.is_visible():
        label_by_number(page, truth)

    # Retraining fails while the data is away, and then succeeds.
    data.rename("away.csv")
    keys.press("Enter")
    expect(page.locator("#training")).to_contain_text("does not exist", timeout=300_000)
    Path("away.csv").rename(data)
    keys.press("Control+Enter")
    expect(page.locator("#training progress")).to_be_visible()
    expect(page.locator("#training")).to_contain_text("Retrained on", timeout=600_000)
    expect(page.locator("#tally")).to_contain_text("accuracy 100% (")
    assert row_in_view(page) not in pd.read_csv(f"{run}-review/answers.csv")["row"].tolist()
    label_by_number(page, truth)

    # Markup stays text, any label can be corrected, and nothing overflows a narrow window.
    page.set_viewport_size({"width": 360, "height": 700})
    page.get_by_role("link", name="All rows").press("Enter")
    expect(page.locator("#rows td.words").first).to_contain_text("<img src=x")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    keys.type("onerror")
    expect(page.locator("#rows tbody tr")).to_have_count(1)
    keys.press("ArrowDown")
    keys.press("Enter")
    expect(page.locator("dialog .text")).to_contain_text("<b>invoice</b>")
    keys.type("ship\n")
    expect(page.locator("#rows .chip")).to_have_text("shipping")
    assert page.locator("img, main b, main i").count() == 0

    page.get_by_role("link", name="Results").press("Enter")
    expect(page.locator("#results tbody tr")).to_have_count(2)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").press("Enter")
    table = pd.read_csv(download.value.path(), keep_default_na=False)
    assert table["predicted_label"].tolist() == ["shipping", *truth[1:]]
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert not errors


def test_several_labels_long_texts_and_a_second_tab(browser, serve, run):
    summary = json.loads((run / "summary.json").read_text())
    (run / "summary.json").write_text(json.dumps(summary | {"multi_label": True}))
    address, classes = serve(run), sorted(summary["classes"])
    page, other = browser.new_page(), browser.new_page()
    for tab in (page, other):
        tab.goto(address + "#label")
        expect(tab.locator("#label [aria-selected=true]")).to_have_count(1)
    suggested = page.locator("#label [aria-selected=true] .name").inner_text()
    second = next(name for name in classes if name != suggested)
    page.keyboard.type(f"{1 + classes.index(second)}urgent\n\n")
    expect(page.locator("#saved")).to_contain_text("Saved")
    other.keyboard.press("Enter")
    expect(other.locator("#problem")).to_contain_text("elsewhere, and that stands")
    expect(other.locator("#label .about")).to_contain_text("drawn at random")
    other.keyboard.press("Enter")
    expect(other.locator("#saved")).to_contain_text("no class")
    saved = pd.read_csv(f"{run}-review/answers.csv")["label"].tolist()
    assert saved == [f"{suggested}; {second}; urgent", ";"]

    page.goto(address + "#rows")
    hebrew = page.locator("#rows .words").nth(1)
    assert hebrew.evaluate("cell => getComputedStyle(cell).direction") == "rtl"
    page.locator("#rows .chip").nth(3).click()
    page.get_by_role("button", name="Show all 15,007 characters").click()
    expect(page.locator("dialog .text")).to_contain_text("the end")
    expect(page.locator("dialog [data-do=accept]")).to_be_in_viewport()
