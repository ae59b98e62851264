"""Files that tools misread, given to the commands."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from wordlab.experiments import keyword_classifier, label_spreading
from wordlab.research.data.io.tables import read_table
from wordlab.research.errors import InputError
from wordlab.research.tasks.spreading.points import PointSource
from wordlab.research.tasks.spreading.scaling import standard_scales
from wordlab.research.tasks.translation.corpus import ParallelSource


@pytest.fixture(scope="module")
def trained(cases, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keywords")
    data, keywords = shutil.copy(cases / "files/tickets.csv", folder), cases / "files/keywords.json"
    config = keyword_classifier.Config(data=data, keywords=keywords, out=folder / "run", rounds=2)
    return Path(keyword_classifier.run(config)["out"])


@pytest.fixture
def predict(cli, trained, cases):
    def run(name, output, *flags):
        source = cases / "files" / name if (cases / "files" / name).exists() else name
        return cli("--predict", trained, "--input", source, "--output", output, *flags)

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "output", "flags", "rows"),
    [
        ("wrong_sheet.xlsx", "a.csv", ["--sheet", "Tickets"], 120),
        ("hidden_sheet.xlsx", "a.csv", [], 8),
        ("message_and_notes.xlsx", "a.csv", ["--text-column", "message"], 8),
        ("colour_codes.csv", "a.xlsx", [], 2),
        ("array.json", "a.json", [], 2),
        ("cut_emoji.jsonl", "a.xlsx", [], 1),
        ("cut_emoji.jsonl", "a.parquet", [], 1),
        ("empty_object.jsonl", "a.xlsx", [], 2),
        ("empty_object.jsonl", "a.parquet", [], 2),
    ],
)
def test_every_row_is_labelled(predict, name, output, flags, rows):
    assert predict(name, output, *flags).code == 0
    labels = read_table(Path(output), ["predicted_label"]).texts("predicted_label", "")
    assert len(labels) == rows and set(labels) <= {"billing", "login"}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("wrong_sheet.xlsx", ["Tickets", "Examples", "--sheet"]),
        ("message_and_notes.xlsx", ["'message'", "--text-column"]),
    ],
)
def test_a_doubtful_workbook_is_refused_and_the_earlier_output_stays(predict, name, words):
    Path("a.csv").write_text("earlier")
    ended = predict(name, "a.csv")
    assert ended.code == 2 and all(word in ended.err for word in words)
    assert Path("a.csv").read_text() == "earlier"


def test_typed_cells_reach_parquet(predict):
    assert predict("typed_cells.xlsx", "a.parquet").code == 0
    frame = pd.read_parquet("a.parquet")
    assert frame["opened"].tolist() == [
        pd.Timestamp("2024-03-04"),
        pd.Timestamp("2024-03-05 13:30"),
    ]
    np.testing.assert_array_equal(frame["amount"], [5, np.nan])


def test_no_spelling_of_a_path_lets_the_output_replace_an_input(predict, trained, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path("texts").mkdir()
    Path("texts/1.txt").write_text("refund")
    Path("new.csv").write_text("text\nrefund\n")
    Path("link.csv").symlink_to("new.csv")
    os.link("new.csv", "twin.csv")
    pairs = [("~/new.csv", "new.csv"), ("new.csv", "~/new.csv"), ("link.csv", "new.csv")]
    pairs += [("new.csv", "twin.csv"), ("texts", "texts/1.txt")]
    pairs += [("new.csv", trained / name) for name in ("config.json", "../tickets.csv")]
    for source, output in pairs:
        ended = predict(source, output)
        assert ended.code == 2 and "would overwrite" in ended.err
    assert Path("new.csv").read_text() == "text\nrefund\n"
    assert predict("~/new.csv", "~/out.csv").code == 0 and Path("out.csv").exists()
    assert "does not exist" in predict("~$new.xlsx", "out.csv").err


def test_a_stray_carriage_return_shifts_no_pair(cases):
    pairs = ParallelSource(str(cases / "files/stray_cr/both"), None, "en", "de").pairs()
    wanted = [(f"Box {n} is open.", f"Kiste {n} ist offen.", "train") for n in range(200)]
    assert list(pairs) == wanted


def test_pairs_and_points_come_from_the_named_sheet():
    with xlsxwriter.Workbook("a.xlsx") as book:
        for number in (1, 2):
            sheet = book.add_worksheet(f"S{number}")
            sheet.write_row(0, 0, ["source", "target", "label"])
            sheet.write_row(1, 0, [number, number, "a"])
    assert list(ParallelSource("a.xlsx", sheet="S2").pairs()) == [("2", "2", "train")]
    assert PointSource("a.xlsx", sheet="S2").labelled().x.tolist() == [[2, 2]]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "standardize"), [("rounding.csv", True), ("jitter.csv", False)])
def test_noise_in_the_last_digits_changes_no_label(cases, name, standardize):
    settings = {"truth_column": "truth", "standardize": standardize, "out": "run"}
    result = label_spreading.run(label_spreading.Config(data=cases / "points" / name, **settings))
    assert result["metrics"]["accuracy"] == 1


def test_rounding_is_not_magnified_but_a_small_true_spread_is():
    rounded = [[0.3, 0.1 + 0.2], [0, 0.3 - 0.2 - 0.1], [0.3, float(np.float32(0.3))]]
    true = [[1.6e-19, 3.2e-19], [1.7e9, 1.7e9 + 1]]
    x = np.array(rounded + true).T
    np.testing.assert_allclose((x / standard_scales(x)).std(axis=0), [0, 0, 0, 1, 1], atol=1e-6)


def test_dots_that_may_stand_between_thousands_are_refused(cases):
    with pytest.raises(InputError, match="column 'rent': its dot could make it 1.250 or 1250"):
        PointSource(str(cases / "points/thousands_dots.csv")).labelled()
