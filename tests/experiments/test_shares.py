"""--shares, on a table whose true shares are known."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.experiments.test_classifier import tickets, train

pytestmark = pytest.mark.slow

COLUMNS = ["label", "rows", "predicted_share", "share", "share_low", "share_high"]
RELEASE = Path(__file__).parents[1] / "fixtures/release-2"


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    """Every other row has a label. The last are empty, or an empty answer; and the data is gone."""
    frame, out = tickets(), tmp_path_factory.mktemp("sampled") / "run"
    frame.loc[[237, 239], "text"] = "", "n/a"
    frame["label"] = frame["truth"].where(frame["id"] % 2 == 0)
    frame["day"] = pd.date_range("2025-01-01", periods=len(frame), freq="6h")
    frame["floor"] = np.resize(["10", "10", "9", "9", "", ""], len(frame))
    train(frame, out, min_precision=0.99)
    out.with_suffix(".csv").unlink()
    return out, frame.drop([237, 239])


def shares(cli, *words):
    ended = cli("--shares", *map(str, words), "--output", "shares.csv")
    assert ended.code == 0, ended.err
    return pd.read_csv("shares.csv"), ended.err


def test_shares_cover_rows_that_are_held_back_but_not_empty_ones(cli, sampled):
    run, frame = sampled
    table, said = shares(cli, run)
    true = frame["truth"].value_counts(normalize=True)[table["label"]].to_numpy()
    counts = pd.read_csv(run / "predictions.csv")["predicted_label"].value_counts()
    assert list(table) == COLUMNS
    assert set(table["rows"]) == {238}
    assert table["predicted_share"].tolist() == pytest.approx(list(counts[table["label"]] / 238))
    assert table["predicted_share"].sum() < 0.99
    assert table["share"].sum() == pytest.approx(1)
    assert ((table["share_low"] < true) & (true < table["share_high"])).all()
    assert "Unless it was at random, the shares are wrong" in said
    share, low, high = table.loc[0, COLUMNS[3:]]
    for shown in (cli("--shares", str(run)).out, (run / "report.html").read_text()):
        assert f"{share:.3f}" in shown
        assert f"{np.floor(1000 * low) / 1000:.3f} to {np.ceil(1000 * high) / 1000:.3f}" in shown
    assert "--by" in cli("--shares", "--help").out


def test_groups_come_in_order_with_the_blank_last(cli, sampled):
    table, _ = shares(cli, sampled[0], "--by", "day:month", "FLOOR")
    assert list(table) == ["day:month", "floor", *COLUMNS]
    assert table["day:month"].unique().tolist() == ["2025-01", "2025-02", "2025-03"]
    assert table["floor"][:9:3].tolist() == ["9", "10", "(blank)"]
    assert table["rows"].sum() == 3 * 238
    table, said = shares(cli, sampled[0], "--by", "id")
    assert table["share"].notna().tolist() == (table["id"] % 2 == 0).tolist()
    assert "118 of 240 groups have no fair sample" in said


def test_an_older_run_gives_the_same_from_its_other_files(cli, sampled):
    (shutil.copytree(sampled[0], Path("older")) / "shares.npz").unlink()
    pd.testing.assert_frame_equal(shares(cli, "older")[0], shares(cli, sampled[0])[0])


def test_a_wholly_labelled_table_is_counted_by_each_rows_own_label(cli):
    frame = tickets(60).rename(columns={"truth": "label"})
    frame.loc[:9, "text"] = "thanks for everything"
    train(frame)
    table, said = shares(cli, "run")
    true = frame["label"].value_counts(normalize=True)[table["label"]].tolist()
    assert "exact" in said
    assert table["predicted_share"].tolist() != pytest.approx(true)
    for column in COLUMNS[3:]:
        assert table[column].tolist() == pytest.approx(true)


def test_the_releases_review_has_shares_once_it_has_random_labels(cli):
    shutil.copytree(RELEASE / "review", "old")
    table, said = shares(cli, "old/run")
    assert table["share"].isna().all()
    assert table["predicted_share"].sum() == pytest.approx(1)
    assert "--review draws at random" in said
    assert "give --shares" in said
    state = json.loads((path := Path("old/run-review/state.json")).read_text())
    state["aliases"]["round-1"] = {"poor": "bad", "Café": "bad"}
    path.write_text(json.dumps(state))
    table, _ = shares(cli, "old/run-review")
    assert sorted(table["label"]) == ["bad", "good"]
    assert table["share"].sum() == pytest.approx(1)
    assert cli("--shares", "old/run", "--output", "old/run-review/answers.csv").code == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--by month", "no column 'month'"),
        ("--by floor:month", "needs dates"),
        ("--output shares.png", "end its name in"),
        ("--output {run}/predictions.csv", "would overwrite"),
    ],
)
def test_slips(cli, sampled, flags, message):
    ended = cli("--shares", str(sampled[0]), *flags.format(run=sampled[0]).split())
    assert ended.code == 2
    assert message in ended.err
