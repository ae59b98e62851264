"""The page follows other tabs, retrainings and restarts."""

import logging
import re
import shutil
import sys
from logging.handlers import BufferingHandler
from pathlib import Path

import pytest

from wordlab.research.data.datasets.labels import unify_labels
from wordlab.research.data.io.outputs import write_table
from wordlab.research.data.io.tables import Table

pytestmark = pytest.mark.slow

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)


def test_a_conflict_names_its_row_and_the_order_of_ticks_is_none(site, trained):
    site.serve(trained, multi_label=True)
    one, other = site.tab(), site.tab(stale=True)
    for tab, typed in ((one, "x\ny\n\n"), (other, "y\nx\n\n")):
        row = tab.ready()
        tab.keys.type(typed)
        expect(tab.saved).to_contain_text(f"Saved row {row}")
    row = one.ready()
    one.keys.type("x\n\n")
    expect(one.saved).to_contain_text(f"Saved row {row}")
    assert other.ready() == row
    other.keys.press("Enter")
    expect(other.problem).to_contain_text(f"Meanwhile row {row} was labelled")
    assert other.ready() != row and site.answers()[row].endswith("; x")


def test_a_stale_tab_renames_and_merges_nothing_unawares(site, grouped):
    site.serve(grouped)
    one, other, asked = site.tab("groups"), site.tab("groups", stale=True), []
    other.page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))

    def name(tab, place, typed):
        tab(".group .naming input").nth(place).fill(typed)
        tab.keys.press("Enter")
        expect(tab(".group[aria-busy=true]")).to_have_count(0)

    expect(other(".group")).to_have_count(3)
    name(one, 0, "mine")
    name(other, 0, "yours")
    expect(other.problem).to_contain_text("was named “mine” elsewhere")
    expect(other(".group .naming input").first).to_have_value("yours")
    name(one, 1, "second")
    name(other, 2, "Second")
    other.go("Classes")
    other.page.get_by_label("Name of mine").fill("second.")
    other.keys.press("Enter")
    expect(other("#classes [aria-busy=true]")).to_have_count(0)
    assert len(asked) == 2 and all("into “second”?" in question for question in asked)
    assert set(site.answers().values()) == {"mine", "second"}


def test_every_screen_follows_a_retraining_through_a_failed_poll(site, grouped, end_retraining):
    site.serve(grouped)
    label, classes, rows, results = map(site.tab, ("label", "classes", "rows", "results"))
    label.ready()
    label.keys.type("billing\n")
    expect(label.saved).to_contain_text("Saved")
    label.ready()
    label.keys.type("billing\n")
    expect(label("#tally")).to_contain_text("2 labels")
    row = label.ready()
    label.keys.type("i")
    classes.page.get_by_label("A new class").fill("a draft")
    classes("#retrain").click()
    expect(classes("#training")).to_contain_text("so far")
    with classes.failing("state"):
        expect(classes("#connection")).to_contain_text("does not answer")
    end_retraining()
    expect(classes("#training")).to_contain_text("Retrained on 30 labels")
    expect(classes("#connection")).to_be_hidden()
    expect(classes.page.get_by_label("Name of shipping")).to_be_visible()
    expect(classes.page.get_by_label("A new class")).to_have_value("a draft")
    expect(rows("#rows .chip").nth(2)).to_have_text("login")
    expect(rows("#rows [name=name] option").last).to_have_text("shipping")
    expect(results("#results tbody tr")).to_have_count(2)
    expect(label("#label li").filter(has_text="shipping").first).to_be_visible()
    expect(label("#label input")).to_have_value("i")
    assert label.ready() == row


def test_a_stopped_server_and_an_old_tab_are_explained(site, trained, end_retraining):
    site.serve(trained)
    old = site.tab()
    old.ready()
    old.keys.press("Enter")
    old.keys.press("Control+Enter")
    expect(old("#training")).to_contain_text("so far")
    site.stop()
    expect(old("#training")).to_contain_text("cut off")
    site.start()
    expect(old("#connection")).to_contain_text("This address is out of date")
    assert old.page.reload().status == 403
    expect(old.page.get_by_role("heading")).to_have_text("This page cannot be shown")
    expect(old("main p")).to_contain_text("wordlab --review")
    new = site.tab()
    expect(new("#training")).to_contain_text("cut off when the server stopped")
    expect(new("#retrain")).to_be_enabled()


def test_a_retraining_names_the_groups_that_it_leaves_out_and_no_routine_warning(
    site, grouped, trained, in_process
):
    def train(run, answers, flags):
        shutil.copytree(trained, flags[flags.index("--out") + 1])
        unify_labels(["none", "Login", "login"])
        write_table(Path("out.csv"), Table("", ["text"], [["=1+1"]]))
        sys.stderr.writelines(f"warning: {record.getMessage()}\n" for record in warned.buffer)

    logging.getLogger("wordlab").addHandler(warned := BufferingHandler(99))
    started = in_process(train, at_once=False)
    site.serve(grouped)
    tab = site.tab("groups")
    for place, name in enumerate(("one", "two")):
        tab(".naming input").nth(place).fill(name)
        tab.keys.press("Enter")
        expect(tab.saved).to_contain_text(name)
    rows = tab(".group > .muted").last.inner_text().split(" · ")[0]
    tab.keys.press("Control+Enter")
    expect(tab("#training")).to_contain_text(f"1 group ({rows}) has no labels and is left out")
    started[-1].go.set()
    expect(tab("#training span")).to_have_text(re.compile("^Retrained.*left out.*are one class"))
    logging.getLogger("wordlab").removeHandler(warned)
    assert len(warned.buffer) == 3 and "In out.csv, 1 cell" in warned.buffer[-1].getMessage()
    expect(tab("#training")).not_to_contain_text(re.compile("read as a class|apostrophe"))


def test_the_copy_of_an_edited_answers_file_is_announced(site, trained):
    site.serve(trained)
    (path := Path(f"{site.run}-review/answers.csv")).write_text("text,label,note\nhi,login,mine\n")
    tab = site.tab()
    tab.ready()
    tab.keys.press("Enter")
    expect(tab("#notices")).to_contain_text("answers-as-edited")
    expect(tab("#notices")).to_contain_text(next(path.parent.glob("answers-as-edited-*")).name)
