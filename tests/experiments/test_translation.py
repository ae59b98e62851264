import csv
import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from wordlab import InputError, load
from wordlab.experiments import transformer
from wordlab.experiments.harness.cli import main
from wordlab.research.data.text.subwords import Subwords

pytestmark = pytest.mark.slow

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
    assert "translated in parts: line 4." in ended.err and "guess: line 3." in ended.err
    assert "東京 🙂" in found[2]
    assert load(trained).predict(lines) == found


def test_a_table_gains_a_column(trained, cli):
    Path("new.csv").write_text("id;Source\n007;rot blau\n")
    assert cli("--predict", trained, "--input", "new.csv", "--output", "found.csv").code == 0
    rows = list(csv.reader(Path("found.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert rows == [["id", "Source", "translation"], ["007", "rot blau", "Red blue"]]


def test_a_doubtful_row_says_so(trained, cli):
    sources = pd.Series(["rot blau", "rot {name} blau -1,5"], ["a", "b"], name="source")
    found = load(trained).translate(sources)
    assert found["translation"].to_dict() == {"a": "Red blue", "b": "Red {name} blue -1,5"}
    assert found["warning"]["a"] == "" and "a guess" in found["warning"]["b"]
    sources.to_frame().assign(warning="mine").to_csv("new.csv", index=False)
    for flags in ([], ["--n-best", 3]):
        ended = cli("--predict", trained, "--input", "new.csv", "--output", "found.csv", *flags)
        table = pd.read_csv("found.csv", keep_default_na=False)
        assert table["warning_2"].tolist() == found["warning"].tolist()
        assert set(table["warning"]) == {"mine"} and "a guess: row 2." in ended.err


def test_the_n_best_are_ranked_by_the_scores_of_their_pairs(trained, cli):
    sources = ["rot grün blau", "", "grau rot"]
    Path("new.txt").write_text("\n".join(sources), encoding="utf-8")
    predict = ["--predict", trained, "--input", "new.txt"]
    assert cli(*predict, "--n-best", 3, "--output", "best.csv").code == 0
    best = pd.read_csv("best.csv")
    texts, scores = best.filter(like="translation_"), best.filter(like="score_").to_numpy()
    assert texts["translation_1"].fillna("").tolist() == ["Red green, blue", "", "<b> Red"]
    assert texts.nunique(axis=1).tolist() == [3, 0, 3] and (np.diff(scores[::2]) < 0).all()

    Path("second.txt").write_text("\n".join(texts["translation_2"].fillna("")), encoding="utf-8")
    assert cli(*predict, "--score", "--target-data", "second.txt", "--output", "s.csv").code == 0
    scored = pd.read_csv("s.csv")
    np.testing.assert_allclose(scored["score"], best["score_2"], atol=1e-4)
    np.testing.assert_allclose(scored["log_probability"], best["log_probability_2"], atol=1e-4)


def test_a_pairs_score_is_the_modules_own_and_an_odd_pair_has_none(trained):
    model = load(trained)
    subwords = Subwords.restore(json.loads((trained / "subwords.json").read_text()))
    source, target = subwords.encode(["rot blau", "Red blue"])
    logits = np.array(model.module.apply(model.variables, source, np.roll(target, 1)))
    wanted = (logits[range(3), target] - np.log(np.exp(logits[:, 1:]).sum(axis=1))).sum()

    sources = pd.Series(["rot blau", "rot blau", "rot " * 20, "rot"], list("abcd"))
    found = model.score(sources, ["Red blue", "blue Red", "Red", None])
    assert found.loc["a"].tolist() == pytest.approx([wanted * 6 / 8, wanted, 3], abs=1e-4)
    assert found["score"]["b"] < found["score"]["a"] - 1 and found["score"][2:].isna().all()
    with pytest.raises(InputError, match="4 sources, but 1 targets"):
        model.score(sources, ["Red"])


def test_attention_comes_with_its_tokens(trained):
    model = load(trained)
    short, odd = model.attention(["rot grün blau", "rot 東"], ["Red green, blue", "Red 東"])
    assert short.keys == ["▁rot", "▁grün", "▁blau", "</s>"] and "".join(odd.keys) == "▁rot▁東</s>"
    assert short.queries == ["▁Red", "▁green", ",", "▁blue", "</s>"] and "東" in odd.queries
    assert short.weights.shape[2:] == (5, 4)
    np.testing.assert_allclose(short.weights.sum(axis=-1), 1, atol=1e-5)
    if short.weights.shape[1] == 1:
        with pytest.raises(InputError, match="no decoder attention"):
            model.attention(["rot"], ["Red"], kind="decoder")
    else:
        (decoder,) = model.attention(["rot blau"], ["Red green, blue"], kind="decoder")
        assert decoder.weights.shape == (1, 4, 5, 5) and not np.triu(decoder.weights, 1).any()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--n-best 2 --output out.txt", "end its name in one of .csv"),
        ("--n-best 3 --beam-size 2 --output out.csv", "cannot find the 3 best"),
        ("--score --output out.csv", "--target-data"),
        ("--score --target-data two.txt --output out.csv", "has 1 lines, but two.txt has 2"),
        ("--score --target-data two.txt --output two.txt", "would overwrite"),
        ("--target-data two.txt --output out.csv", "Add --score"),
    ],
)
def test_a_mistake_in_asking_for_scores_is_named(cli, flags, message):
    Path("one.txt").write_text("3 May 1999\n")
    Path("two.txt").write_text("a\nb\n")
    run = Path(__file__).parents[1] / "fixtures/transformer/format-1"
    ended = cli("--predict", run, "--input", "one.txt", *flags.split())
    assert ended.code == 2 and message in ended.err and not list(Path().glob("out.*"))


def test_the_english_to_german_preset_brings_its_data_and_the_published_split():
    config = transformer.Config(preset="multi30k_en_de")
    assert config == transformer.Config(preset="multi30k_en_de", data="multi30k")
    assert (config.data, config.source_lang, config.target_lang) == ("multi30k", "en", "de")
    assert (config.layers, config.width, config.batch_tokens, config.epochs) == (4, 128, 1024, 40)
    assert (config.dropout, config.learning_rate, config.split_version) == (0.2, 3e-3, 1)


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
