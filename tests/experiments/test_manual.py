"""The manual's examples, run as they are printed."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import wordlab

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return [
        code for kind, code in re.findall(r"```(\w*)\n(.*?)```", text, re.S) if kind == language
    ]


def run_commands(cli, page):
    lines = [line for block in blocks(page, "") for line in block.splitlines()]
    found = (re.fullmatch(r"(?:python launch\.py|wordlab) (.*)", line) for line in lines)
    commands = [shlex.split(command[1]) for command in found if command]
    assert commands
    for words in commands:
        ended = cli(*words)
        assert ended.code == 0, ended.err


def test_the_readmes_commands_label_tickets(cli):
    topics = [
        "refund for my invoice",
        "credit card charged on my invoice",
        "password for my account",
    ]
    topics += ["password reset for the account", "nice weather today", "lovely weather outside"]
    pd.DataFrame({"text": [f"{text} {n}" for n in range(9) for text in topics]}).to_csv(
        "tickets.csv"
    )
    Path("new.csv").write_text("text\nwrong invoice\nmy account is locked\n")
    Path("keywords.json").write_text(blocks("README.md", "json")[0])
    run_commands(cli, "README.md")
    assert pd.read_csv("labelled.csv")["predicted_label"].tolist() == ["billing", "login"]


@pytest.mark.slow
def test_the_worked_example_resumes_reports_and_predicts(cli, reviews):
    Path("own.py").write_text(blocks("docs/new_experiment.md", "python")[0])
    shutil.copy(reviews, "reviews.csv")
    run_commands(cli, "docs/new_experiment.md")
    assert "--experiment own.py" in Path("runs/own/report.html").read_text()
    labelled = pd.read_csv("labelled.csv").dropna()
    assert (labelled["predicted_label"] == labelled["Label"]).mean() > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/training.md", "docs/dqn.md"])
def test_the_library_examples_run_and_their_assertions_hold(page):
    code = "\n".join(blocks(page, "python"))
    assert "assert " in code
    exec(code, {"__name__": "__main__"})


def test_the_manual_names_everything_that_is_public():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    for module in (
        wordlab,
        *(getattr(wordlab, x) for x in ("algorithms", "data", "harness", "models", "train")),
    ):
        assert [name for name in module.__all__ if f"`{name}`" not in page] == []


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                slugs = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in slugs, f"{page.name} links to {file}#{anchor}"
