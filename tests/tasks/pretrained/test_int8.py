from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wordlab
from wordlab.research.tasks.pretrained import cache
from wordlab.research.tasks.pretrained.int8 import quantize

TEXTS = ["it was a great box", "very poor", "the thing came broken , awful ."]


def test_each_output_has_a_scale_of_its_own():
    kernel = np.float32([[1.27, -254, 0], [-0.504, 3, 0]])
    found = quantize({"dense": {"kernel": kernel}, "norm": {"scale": 2.0}})
    assert found["dense"]["kernel"].tolist() == [[127, -127, 0], [-50, 2, 0]]
    np.testing.assert_allclose(found["dense"]["scale"], [0.01, 2, 0], atol=1e-9)
    assert found["norm"] == {"scale": 2.0}


def test_vectors_stay_near_and_ignore_the_texts_beside_them(bert_folder):
    checkpoint = wordlab.load_checkpoint(bert_folder)
    exact, rounded = checkpoint.embed(TEXTS), checkpoint.embed(TEXTS, int8=True)
    assert 1e-5 < np.abs(exact - rounded).max() < 0.03
    np.testing.assert_allclose(checkpoint.embed(TEXTS[1:2], int8=True), rounded[1:2], atol=1e-5)


def test_a_run_keeps_its_quantised_encoder_and_its_own_cache(bert_folder, cli, monkeypatch):
    monkeypatch.setattr(cache, "user_cache_path", lambda name: Path("cache"))
    texts = [f"{text} {word}" for text in TEXTS for word in ("it", "was", "a", "box")]
    pd.DataFrame({"text": texts}).to_csv("texts.csv", index=False)
    Path("words.json").write_text('{"good": ["great"], "bad": ["poor", "awful"]}')
    command = (
        "--experiment",
        "keyword_classifier",
        "--data",
        "texts.csv",
        "--keywords",
        "words.json",
    )
    refused = cli(*command, "--encoder-int8")
    assert refused.code == 2 and "needs an --encoder" in refused.err
    for out, flags in {"exact": (), "rounded": ("--encoder-int8",)}.items():
        assert cli(*command, "--encoder", bert_folder, *flags, "--out", out).code == 0
    assert len(list(Path("cache/vectors").iterdir())) == 2
    stored = pd.read_csv("rounded/predictions.csv")["confidence"].tolist()
    found = wordlab.load("rounded").predict(texts)["confidence"].tolist()
    assert found == pytest.approx(stored, abs=1e-4)
