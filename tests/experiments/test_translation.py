import csv
import json
import random
from pathlib import Path

import pytest

from wordlab import load
from wordlab.experiments import transformer
from wordlab.experiments.harness.cli import main

WORDS = {"rot": "Red", "blau": "blue", "grün": "green,", "weiß": "$x^$", "grau": "<b>"}
SHARED = "--width 32 --dropout 0 --warmup-steps 30 --average-steps 10 --batch-tokens 384"
SIZES = {
    "transformer": "--layers 1 --feed-forward 32 --steps 500 --learning-rate 0.01",
    "seq2seq": "--steps 400 --learning-rate 0.02",
}


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    """Flags for aligned files of a word-for-word task, with an empty pair and a long one."""
    rng, folder = random.Random(0), tmp_path_factory.mktemp("colours")
    texts = [rng.sample(list(WORDS), rng.randint(2, 5)) for _ in range(800)] + [[], ["rot"] * 40]
    for name, spell in (("a.de", str), ("a.en", WORDS.get)):
        lines = (" ".join(map(spell, text)) + "\n" for text in texts)
        (folder / name).write_text("".join(lines), encoding="utf-8")
    return ["--data", f"{folder}/a.de", "--target-data", f"{folder}/a.en", "--max-length", "15"]


@pytest.fixture(scope="module", params=SIZES)
def trained(request, colours, tmp_path_factory):
    out = tmp_path_factory.mktemp("translator") / "run"
    sizes = f"{SHARED} {SIZES[request.param]}".split()
    main(["--experiment", request.param, *colours, *sizes, "--out", str(out)])
    return out


def test_it_learns_and_reports(trained):
    assert json.loads((trained / "result.json").read_text())["metrics"]["test_bleu"] > 85
    report = (trained / "report.html").read_text(encoding="utf-8")
    assert "1 of 802 pairs have an empty side" in report and "more than 15 subwords" in report
    assert "tok:13a" in report and "&lt;b&gt;" in report and "<b>" not in report
    assert (trained / "attention-1.svg").exists()


def test_every_line_is_answered_and_odd_ones_are_named(trained, cli):
    lines = ["rot grün blau", "", "blau 東京 🙂", "rot blau grau " * 9, "grau rot"]
    Path("new.txt").write_text("\n".join(lines), encoding="utf-8")
    ended = cli("--predict", trained, "--input", "new.txt", "--output", "found.txt")
    found = Path("found.txt").read_text(encoding="utf-8").splitlines()
    assert len(found) == 5
    assert (found[0], found[1], found[4]) == ("Red green, blue", "", "<b> Red")
    assert "translated in parts: line 4." in ended.err and "unknown: line 3." in ended.err
    assert load(trained).predict(lines) == found


def test_a_table_gains_a_column(trained, cli):
    Path("new.csv").write_text("id;Source\n007;rot blau\n")
    assert cli("--predict", trained, "--input", "new.csv", "--output", "found.csv").code == 0
    rows = list(csv.reader(Path("found.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert rows == [["id", "Source", "translation"], ["007", "rot blau", "Red blue"]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--heads 3", "multiple of --heads"),
        ("--width 12 --positions rotary", "multiple of 8"),
        ("--max-length 2", "raise --max-length"),
        ("--data absent", "does not exist"),
        ("--data multi30k --source-lang fr", "has de and en"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(cli, flags, message):
    ended = cli("--experiment", "transformer", *flags.split(), "--out", "run")
    assert ended.code == 2 and message in ended.err
    assert not list(Path().glob("run/[!.]*"))


def test_the_base_preset_is_the_papers_and_yields_to_flags():
    config = transformer.Config(preset="base", data="multi30k", dropout=0.3)
    assert (config.layers, config.width, config.heads, config.feed_forward) == (6, 512, 8, 2048)
    assert (config.norm, config.dropout, config.source_lang) == ("post", 0.3, "de")
