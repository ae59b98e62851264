import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from wordlab import load
from wordlab.experiments import InputError
from wordlab.experiments.bert import Config, _read, load_checkpoint, run


def test_pairs_are_learned_and_predicted_without_the_checkpoint(bert_folder, reviews, cli):
    table = pd.read_csv(reviews).rename(columns={"Text": "Answer"}).assign(text="the box")
    table.loc[1, "text"] = "very " * 100
    table.to_csv("pairs.csv", index=False)
    flags = "--data pairs.csv --pair-column answer --learning-rate 0.02 --accumulate 2 --out run"
    ended = cli("--experiment", "bert", "--checkpoint", bert_folder, *flags.split())
    assert ended.code == 0 and "were cut to 64 tokens" in ended.err, ended.err
    assert "were cut to 64 tokens" in Path("run/report.html").read_text()
    assert json.loads(Path("run/result.json").read_text())["metrics"]["test_accuracy"] > 0.9
    settings = json.loads(Path("run/export/config.json").read_text())
    assert settings["id2label"] == {"0": "Good", "1": "bad <b>"}

    shutil.rmtree(bert_folder)
    shutil.rmtree("run/export")
    assert cli("--predict", "run", "--input", "pairs.csv", "--output", "out.csv").code == 0
    found = pd.read_csv("out.csv")
    assert np.mean(found["predicted_label"] == found["Label"]) > 0.9
    model = load("run")
    alone = model.predict(["the box", ""], [table["Answer"][5], ""])
    assert alone["confidence"][0] == pytest.approx(found["confidence"][5], abs=1e-5)
    assert alone.iloc[1].isna().all()
    with pytest.raises(InputError, match="trained on pairs"):
        model.predict(["alone"])
    with pytest.raises(InputError, match="no head for masked words"):
        model.fill_mask(["the [MASK]"])


@pytest.mark.parametrize("corpus", [None, "corpus.txt"])
def test_neither_text_of_a_held_out_pair_is_pretrained_on(corpus):
    """Each question stands in several pairs, so most held-out ones are in training pairs too."""
    words = ["".join(letters) for letters in itertools.permutations("abcde")]
    rows = [(f"q{words[n % 40]}", f"a{words[n]}", "xy"[n % 2]) for n in range(120)]
    pd.DataFrame(rows, columns=["text", "answer", "label"]).to_csv("pairs.csv", index=False)
    texts = {text for row in rows for text in row[:2]}
    Path("corpus.txt").write_text("\n".join(sorted(texts)))
    data = _read(Config(data="pairs.csv", pair_column="answer", corpus=corpus))
    held = set(" ".join(data.labelled.validation.texts + data.labelled.test.texts).split())
    assert set(" ".join(data.corpus).split()) == texts - held != texts


def test_continued_pretraining_learns_a_corpus_and_exports_what_it_learned(bert_folder, cli):
    Path("corpus.txt").write_text("the box came broken .\nit was a lovely thing .\n" * 40)
    settings = {"pretrain_steps": 120, "pretrain_rate": 0.02, "pretrain_length": 32, "dropout": 0}
    result = run(Config(checkpoint=bert_folder, corpus="corpus.txt", out="run", **settings))
    assert result["metrics"]["masked_word_accuracy"] > 0.6

    texts = ["the box [MASK] broken .", "no mask", "it was a [MASK] thing ."]
    Path("in.txt").write_text("\n".join(texts))
    ended = cli("--predict", "run", "--input", "in.txt", "--output", "out.csv")
    assert "1 text(s) have no [MASK]" in ended.err
    wanted = ["the box came broken .", "no mask", "it was a lovely thing ."]
    assert pd.read_csv("out.csv")["filled"].tolist() == wanted
    exported = load_checkpoint("run")
    pd.testing.assert_frame_equal(exported.fill_mask(texts), load("run").fill_mask(texts))
    with pytest.raises(InputError, match=r"\[MASK\] past token 64"):
        exported.fill_mask(["box " * 70 + "[MASK]"])


def test_a_checkpoint_embeds_without_training(bert_folder, cli):
    flags = "--checkpoint", bert_folder, "--epochs", 0, "--out", "run"
    assert cli("--experiment", "bert", *flags).code == 0
    Path("in.txt").write_text("great\n\nawful box\n")
    assert cli("--predict", "run", "--input", "in.txt", "--output", "out.npy").code == 0
    wanted = load_checkpoint(bert_folder).embed(["great", "", "awful box"])
    np.testing.assert_array_equal(np.load("out.npy"), wanted)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-length 65", "at most 64 tokens"),
        ("--accumulate 5", "must divide"),
        ("--width 32", "sets --width"),
        ("--pair-column other", "Name one with --pair-column"),
    ],
)
def test_mistakes_are_found_before_anything_is_written(bert_folder, reviews, cli, flags, message):
    given = "--checkpoint", bert_folder, "--data", reviews, "--out", "run"
    ended = cli("--experiment", "bert", *given, *flags.split())
    assert ended.code == 2 and message in ended.err and not Path("run").exists()
