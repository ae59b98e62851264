from pathlib import Path

import numpy as np
import pytest

from wordlab.experiments.doc2vec import Config
from wordlab.research.tasks.embeddings.doc2vec.pipeline import read
from wordlab.research.tasks.embeddings.doc2vec.probe import plan_probe


def test_a_source_keeps_its_own_test_rows_and_unlabelled_rows_are_unused():
    labels = ["a", "b", "a", "b", "", "a", "b", "a"]
    splits = ["train"] * 5 + ["validation", "test", "test"]
    probe = plan_probe(labels, splits, range(8), 0.2, 0)
    assert (probe.train.tolist(), probe.test.tolist()) == ([0, 1, 2, 3], [6, 7])
    vectors = np.eye(2)[[0, 1, 0, 1, 0, 0, 1, 1]]
    assert probe.accuracy(vectors) == 0.5


def test_copies_of_a_text_stay_on_one_side():
    copies = np.arange(100) // 2
    probe = plan_probe(["a", "a", "b", "b"] * 25, ["train"] * 100, copies, 0.2, 0)
    assert len(probe.test) == 20 and not set(copies[probe.train]) & set(copies[probe.test])
    assert probe.repeated_rows() == 50


def test_validation_gains_nothing_from_copies():
    """The vectors say nothing of the labels, but a copy would give its label away."""
    copies, rng = np.arange(200) // 4, np.random.default_rng(0)
    probe = plan_probe(["ab"[copy % 2] for copy in copies], ["train"] * 200, copies, 0.2, 0)
    assert probe.validation_accuracy(rng.normal(size=(50, 64))[copies]) < 0.75


def test_doc2vec_gives_the_probe_near_copies_as_one_group():
    texts = [
        "My parcel is late",
        "#4711 my parcel is LATE!",
        "My parcel is lost",
        "My parcel is late again",
    ]
    Path("texts.csv").write_text("text,label\n" + "".join(f"{text},a\n" for text in texts))
    for version, groups in ((1, 4), (2, 3), (3, 2)):
        inputs = read(Config(data="texts.csv", split_version=version))
        assert len(set(inputs.catalogue.groups)) == groups


@pytest.mark.parametrize(
    "labels", [["a"] * 20, list("abcdefghijklmnopqrst"), ["a", "b"] + [""] * 18]
)
def test_labels_that_allow_no_probe_are_named_in_a_warning(labels, caplog):
    assert plan_probe(labels, ["train"] * 20, range(20), 0.2, 0) is None
    assert "No probe is scored" in caplog.text
