import json
import shlex
from pathlib import Path

import pytest

from wordlab.experiments import (
    bert,
    doc2vec,
    language_model,
    seq2seq,
    text_classifier,
    transformer,
    ulmfit,
)
from wordlab.experiments.harness.cli import _given
from wordlab.research.runs.presets import defaults_note, traits_of

NAMED = [
    (text_classifier, "trec"),
    (text_classifier, "sst2"),
    (doc2vec, "imdb"),
    (ulmfit, "imdb"),
    (ulmfit, "wikipedia_topics"),
    (language_model, "ptb"),
    (language_model, "wikipedia"),
    (seq2seq, "multi30k"),
    (seq2seq, "dates"),
    (transformer, "multi30k"),
    (bert, "wikipedia_topics"),
]


def without_source(config):
    return config.settings() | {"data": None, "preset": None}


@pytest.mark.parametrize(("module", "name"), NAMED)
def test_the_printed_flags_and_the_preset_each_give_a_file_the_same_settings(module, name):
    named = module.Config(data=name)
    brought, offered = defaults_note(named).split(" brings ")[1].split(". For other data, that is ")
    assert offered.startswith(f"--preset {name}")
    for flags in (brought, offered):
        given = _given(module.Config, shlex.split(flags), "")
        assert without_source(module.Config(data="mine.csv", **given)) == without_source(named)


def write_questions(rows=3000):
    lines = (f"what is {chr(97 + n % 26)}{chr(97 + n // 26 % 26)},{n % 3}" for n in range(rows))
    Path("mine.csv").write_text("text,label\n" + "\n".join(lines))


def test_a_file_gets_the_preset_that_suits_it_below_the_given_flags():
    write_questions()
    suited = text_classifier.Config(data="mine.csv", epochs=10).with_suited_preset()
    assert (suited.preset, suited.pooling, suited.epochs) == ("trec", "attention", 10)
    assert "--pooling attention" in defaults_note(suited) and "--epochs" not in defaults_note(
        suited
    )
    plain = text_classifier.Config(data="mine.csv", preset="none").with_suited_preset()
    assert without_source(plain) == without_source(text_classifier.Config(data="mine.csv"))
    write_questions(300)
    assert text_classifier.Config(data="mine.csv").with_suited_preset().preset is None


@pytest.mark.slow
@pytest.mark.parametrize("released", [False, True])
def test_the_same_command_goes_on_with_the_saved_settings(cli, monkeypatch, released):
    write_questions()
    command = ("--experiment", "text_classifier", "--data", "mine.csv", "--out", "run")
    command += ("--hidden-size", 4, "--embedding-size", 4, "--stop-after", 0)
    with monkeypatch.context() as patch:
        if released:
            patch.setattr(text_classifier.Config, "suited_preset", lambda self: None)
        assert ("--preset trec" in cli(*command).err) != released
    assert cli(*command).code == 0
    saved = json.loads(Path("run/config.json").read_text())["settings"]
    assert saved["pooling"] == ("max_mean" if released else "attention")


def test_traits():
    rows = [("a b c", "X", ""), ("<unk> b", "x ", ""), ("我要退款我要退款", "", ""), (" ", "y", "")]
    assert traits_of(rows) == (3, 10, 3, 1, True)
