import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from wordlab.experiments.harness.predict import load_model
from wordlab.experiments.label_spreading import Config, run

TRAIN = ("--experiment", "label_spreading", "--out", "run", "--data")
NAMES = np.array(["007", "<b>Süd</b>", "unassigned"])
CLUSTER = np.repeat([0, 1, 2], 30)
X = (np.random.default_rng(0).normal(size=(90, 2)) + 40 * CLUSTER[:, None]).round(4)
Y = np.where((np.arange(90) % 3 == 0) & (CLUSTER < 2), CLUSTER, -1)


def frame():
    labels = np.where(Y < 0, "", NAMES[Y])
    ids = [f"r{row}" for row in range(90)]
    return pd.DataFrame({"ID": ids, "a": X[:, 0], "Label": labels, "b": X[:, 1]})


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Three clusters, of which the last has no label and the first has one wrong label."""
    folder = tmp_path_factory.mktemp("clusters")
    table = frame().assign(truth=NAMES[CLUSTER])
    table.loc[3, "Label"] = NAMES[1]
    table.to_csv(data := folder / "data.csv", index=False)
    run(Config(data=data, truth_column="truth", out=folder / "run"))
    data.rename(folder / "moved.csv")
    return folder / "run"


def test_predictions_keep_the_rows_and_mark_the_cluster_without_a_label(trained):
    given, got = read(trained.with_name("moved.csv")), read(trained / "predictions.csv")
    pd.testing.assert_frame_equal(got.iloc[:, :-2], given)
    assert list(got.predicted_label) == list(NAMES[CLUSTER])
    assert list(got.confidence.astype(float) > 0.5) == list(CLUSTER < 2)
    metrics = json.loads((trained / "result.json").read_text())["metrics"]
    assert (metrics["accuracy"], metrics["coverage"]) == pytest.approx((40 / 70, 2 / 3))


def test_the_report_lists_the_wrong_label_as_text(trained):
    assert read(trained / "disputed.csv").iloc[:, :3].values.tolist() == [["4", NAMES[1], "007"]]
    page = (trained / "report.html").read_text()
    assert "disputes 1 of the 20" in page and "&lt;b&gt;Süd" in page and "<b>Süd" not in page


def test_new_points_are_matched_by_column_name_or_by_position(trained, cli):
    Path("new.csv").write_text("B;note;A\n40,5;x;39\n0,5;y;-1\n80;z;80\n")
    np.savez("new.npz", x=[[39, 40.5], [-1, 0.5], [80, 80]])
    for source, first in (("new.csv", "B"), ("new.npz", "row")):
        assert cli("--predict", trained, "--input", source, "--output", "out.csv").code == 0
        assert read("out.csv").columns[0] == first
        assert list(read("out.csv").predicted_label) == list(NAMES[[1, 0, 2]])
    got = load_model(trained).predict(pd.DataFrame({"b": [40.5], "a": [39]}, index=[7]))
    assert got.predicted_label.to_dict() == {7: NAMES[1]}


def test_prediction_names_what_is_missing(trained, cli):
    Path("new.csv").write_text("a,c\n1,2\n")
    np.savez("wide.npz", x=np.ones((2, 3)))
    shutil.copytree(trained, "cut")
    Path("cut/points.npz").write_bytes((trained / "points.npz").read_bytes()[:500])
    for folder, source, message in [
        (trained, "new.csv", "such as 'b'"),
        (trained, "wide.npz", "has 3 features"),
        ("cut", "wide.npz", "damaged"),
    ]:
        ended = cli("--predict", folder, "--input", source, "--output", "out.csv")
        assert ended.code == 2 and message in ended.err


def test_an_npz_run_that_stops_short_says_so(cli):
    np.savez("data.npz", x=X, y=np.where(np.arange(90) < 4, np.arange(90) % 2, -1))
    ended = cli(*TRAIN, "data.npz", "--max-steps", 2)
    assert "did not converge" in ended.err
    assert "had not converged" in Path("run/report.html").read_text()
    assert json.loads(Path("run/result.json").read_text())["metrics"]["converged"] == 0
    assert list(read("run/predictions.csv").row) == list(map(str, range(90)))


def test_standardizing_rescues_a_table_that_one_wide_column_rules(cli):
    noise = np.random.default_rng(0).uniform(0, 1e6, 60)
    frame()[:60].assign(noise=noise, fixed=0.1, Label=NAMES[CLUSTER[:60]]).to_csv("t.csv")
    assert "'noise' varies" in cli(*TRAIN, "t.csv", "--stop-after", 0).err
    result = run(Config(data="t.csv", standardize=True, labels_per_class=2, out="scaled"))
    assert result["metrics"]["accuracy"] == 1
    new = pd.DataFrame({"a": [0, 40], "b": [0, 40], "noise": 5e5, "fixed": 0.1})
    assert list(load_model("scaled").predict(new).predicted_label) == list(NAMES[:2])


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"b": [1, 2, np.nan] * 30}, [], "row 3 below the header (4 with it), column 'b'"),
        ({"town": "Oslo"}, [], "column 'town': 'Oslo'"),
        ({"Label": ""}, [], "no labelled row"),
        ({"confidence": 1}, [], "already has a column"),
        ({"Label": "Unassigned"}, [], "is kept for rows"),
        ({}, ["--neighbors", 90], "only 89 others"),
        ({}, ["--ignore-columns", "a", "b"], "no feature column"),
        ({}, ["--ignore-columns", "c"], "no column 'c'"),
    ],
)
def test_a_bad_table_is_refused_before_any_work(cli, change, flags, message):
    frame().assign(**change).to_csv("data.csv", index=False)
    ended = cli(*TRAIN, "data.csv", *flags)
    assert ended.code == 2 and message in ended.err and not Path("run").exists()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.where(X[5, 1] == X, np.nan, X), "y": Y}, "row 5, column 1"),
        ({"x": X}, "no array 'y'"),
        ({"x": X, "y": Y[:5]}, "each of 90 rows"),
        ({"x": X, "y": Y / 2}, "fractions"),
        ({"x": X, "y": Y.astype(object)}, "Python objects"),
        ({"x": X[:, 0], "y": Y}, "shape (90,)"),
        ({"x": np.ones((100_000, 1)), "y": np.arange(100_000) % 3 - 1}, "40.0 GB"),
    ],
)
def test_a_bad_npz_is_refused_before_any_work(cli, arrays, message):
    np.savez("data.npz", **arrays)
    ended = cli(*TRAIN, "data.npz", "--kernel", "rbf")
    assert ended.code == 2 and message in ended.err and not Path("run").exists()
