"""Unseen words, with a dictionary in place of a network: it drops what it does not know."""

import logging

import numpy as np
import pytest
import regex

from wordlab.research.data.text.subwords import Subwords, learn_subwords
from wordlab.research.tasks.translation.dates import dates
from wordlab.research.tasks.translation.inference import texts
from wordlab.research.tasks.translation.inference.decoding import BeamSettings
from wordlab.research.tasks.translation.inference.unseen import (
    Unseen,
    from_vocabulary,
    learn_unseen,
)

KEPT = ["Anna", "Paul", "Maria", "Boris", "12", "30", "."]
WORDS = {"sieht": "sees", "Hunde": "dogs", "heute": "today", "2": "two"} | {x: x for x in KEPT}
SOURCES = [f"{x} sieht {n} Hunde heute ." for x in KEPT[:4] for n in (2, 12, 30)]
ALPHABET = "abcdefghijklmnopqrstuvwxyz ABCDEFGHIJKLMNOPQRSTUVWXYZ 0123456789 :/,@-"


def by_dictionary(source):
    """The word for today moves to the front."""
    words = [WORDS[word] for word in regex.findall(r"\w+|\.(?!\S)", source) if word in WORDS]
    return " ".join(sorted(words, key=lambda word: word != "today")).replace(" .", ".")


@pytest.fixture(scope="module")
def learnt():
    sides = [*SOURCES, ALPHABET], [*map(by_dictionary, SOURCES), ALPHABET]
    return Subwords.restore(learn_subwords(*sides, 500)), Unseen(**learn_unseen(*sides))


@pytest.fixture
def translator(learnt, monkeypatch):
    subwords, unseen = learnt

    def translate(network, weights, sources, search):
        written = [by_dictionary(subwords.decode(ids)) for ids in sources]
        return [[(ids, -1.0)] for ids in subwords.encode_as_written(written)]

    monkeypatch.setattr(texts, "translate", translate)
    monkeypatch.setattr(texts, "log", logging.getLogger("watched"))
    return texts.TextTranslator(None, None, subwords, BeamSettings(1, 1.0, 9.0, 129), unseen, 1)


@pytest.mark.parametrize(
    "new",
    [
        "Zbigniew Kowalczyk",
        "Łukasz",
        "東京",
        "4711",
        "1.234,56",
        "XJ900",
        "https://example.org/wiki/Hund_(Tier)?id=7#top",
        "www.example.de",
        "jo.doe+x@example.org",
        "@wordlab",
    ],
)
def test_an_unseen_item_takes_the_place_of_its_stand_in(translator, caplog, new):
    found = translator.translate([f"Anna sieht {new} heute.", "Paul sieht 2 Hunde.", new])
    assert found == [f"today Anna sees {new}.", "Paul sees two dogs.", new]
    assert caplog.messages == [
        "Words that the model does not know were copied from the source: texts 1, 3."
    ]


@pytest.mark.slow
def test_without_enough_stand_ins_every_item_is_still_there_in_order(translator, caplog):
    names = [f"Qu{letter}x" for letter in "abcdefghij"]
    (found,) = translator.translate([" sieht ".join(names) + "."])
    assert found == " sees ".join(names) + "." and "a guess: text 1." in caplog.text
    (long,) = translator.translate(["Quax sieht Hunde " * 200])
    assert long.count("Quax") == long.count("dogs") == 200


def test_a_run_without_a_word_list_copies_addresses_and_warns_of_the_rest(translator, caplog):
    old = texts.TextTranslator(
        **vars(translator) | {"unseen": from_vocabulary(translator.subwords)}
    )
    found = old.translate(
        ["Anna sieht www.example.de.", "Quax sieht Hunde.", "Anna sieht 47 Hunde."]
    )
    assert found == ["Anna sees www.example.de.", "sees dogs.", "Anna sees dogs."]
    assert "may be wrong or missing: text 2." in caplog.text
    assert "A number may be missing, or have another value or sign: text 3." in caplog.text


def test_a_pair_is_scored_as_the_model_read_and_wrote_it(translator, monkeypatch):
    def log_probabilities(network, weights, pairs):
        sides = (map(translator.subwords.decode, pair) for pair in pairs)
        return np.array([-1.0 if by_dictionary(s) == t else -9.0 for s, t in sides])

    monkeypatch.setattr(texts, "log_probabilities", log_probabilities)
    source, target = "Quax sieht www.a.de. Anna sieht Hunde.", "Quax sees www.a.de. Anna sees dogs."
    right, wrong = translator.score([source] * 2, [target, target.replace("Quax", "Quex")], 1.0)
    assert (right.text, right.log_probability, wrong.log_probability) == (target, -2, -10)
    assert translator.n_best([source], translator.search) == [([right], [])]


def test_what_training_rewrites_is_not_copied():
    assert not learn_unseen(*zip(*dates(400), strict=True))["copied"]["number"]
    unseen = Unseen(**learn_unseen(["Анна спит"] * 2, ["Anna sleeps"] * 2))
    assert not list(unseen.find("Ната спит", frozenset("Натспи")))
    nouns = [f"Hund{ending}" for ending in ("", "", "chen", "ehaus", "eleine", "ekorb")]
    unseen = Unseen(**learn_unseen(nouns, ["dog chen ehaus eleine ekorb"] * 6))
    assert unseen.copied["name"] and not unseen.copied["compound"]
