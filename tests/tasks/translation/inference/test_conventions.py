"""Numbers and placeholders, with a dictionary in place of a network. It spoils rare numbers."""

import json
import logging
import random
from dataclasses import replace

import numpy as np
import pytest
import regex

from wordlab.research.data.text.subwords import Subwords, learn_subwords
from wordlab.research.tasks.translation.dates import dates
from wordlab.research.tasks.translation.inference import texts
from wordlab.research.tasks.translation.inference.conventions import (
    Conventions,
    guess_conventions,
    learn_conventions,
)
from wordlab.research.tasks.translation.inference.decoding import BeamSettings
from wordlab.research.tasks.translation.inference.unseen import Unseen, learn_unseen

NAMES, SPELT = ["Anna", "Paul", "Maria", "Boris"], {"2": "two", "3": "three"}
COMMON = [*SPELT, "12", "30", "45", "67", "81", "94", "2,5", "1.200"]
WORDS = {"hat": "has", "und": "and", "Hunde": "dogs", "Katzen": "cats", ".": "."}
WORDS |= {x: x.translate({44: 46, 46: 44}) for x in NAMES + COMMON} | SPELT
SOURCES = [f"{x} hat {n} {y}." for x in NAMES for n in COMMON for y in ("Hunde", "Katzen")]
SOURCES += [f"{x} hat Hunde und Katzen." for x in NAMES]
GERMAN_TO_ENGLISH = Conventions([",", ".", ","])


def by_dictionary(source):
    def spoilt(word):
        digits, rng = regex.sub(r"\D", "", word), random.Random(word)
        ways = ["", digits, digits[::-1], f"9,{digits}", f"{digits[:2]}.{digits[2:]}0", word]
        return rng.choice(ways) if digits else ""

    words = regex.findall(r"\d+(?:[.,]\d+)*|\w+|\.$", source)
    return " ".join(filter(None, (WORDS.get(x) or spoilt(x) for x in words))).replace(" .", ".")


@pytest.fixture(scope="module", params=["new", "older"])
def learnt(request):
    targets = [*map(by_dictionary, SOURCES)]
    subwords = Subwords.restore(learn_subwords([*SOURCES, "ja"], [*targets, "yes"], 500))
    unseen = Unseen(**json.loads(json.dumps(learn_unseen(SOURCES, targets))))
    if request.param == "older":
        guess = guess_conventions(unseen.known, "".join(subwords.pieces), targets[:20], True)
        unseen = replace(unseen, conventions=guess)
    return subwords, unseen


@pytest.fixture
def translator(learnt, monkeypatch):
    subwords, unseen = learnt

    def translate(network, weights, sources, search):
        best = [by_dictionary(subwords.decode(ids)) for ids in sources]
        others = ([x, regex.sub(r"\d", "7", x), x.replace("dogs", "cats")] for x in best)
        ranked = (subwords.encode_as_written(x[: search.n_best]) for x in others)
        return [[(ids, -1.0 - rank) for rank, ids in enumerate(x)] for x in ranked]

    monkeypatch.setattr(texts, "translate", translate)
    monkeypatch.setattr(texts, "log_probabilities", lambda _, __, pairs: -np.ones(len(pairs)))
    monkeypatch.setattr(texts, "log", logging.getLogger("watched"))
    return texts.TextTranslator(None, None, subwords, BeamSettings(1, 1.0, 9.0, 129), unseen, 1)


def random_item(rng):
    """A number or a placeholder, in German and in English."""
    a, b = rng.randrange(4, 1000), rng.randrange(1000)
    whole = rng.choice([a, a * 1000 + b, a * 10**6 + b])
    english = f"{whole:{rng.choice(['', ','])}}" + rng.choice(["", f".{b}", f".{b:03}"])
    english = rng.choice(["{}", "-{}", "−{}", "+{}", "{} %", "${}", "{}–{}", "{}e-5"]).format(
        english, english
    )
    as_given = [f"{a}:{b % 60:02}", f"{a % 28 + 1}.10.{1000 + b}", f"v{a}.{b}", f"{a}/{b}", "½"]
    as_given += [f"{a} {b:03}", f"{a}'{b:03}", f"1,23,{b:03}", f"00{a}", "٤٧", "192.168.100.200"]
    as_given += ["{name}", "{0}", "{{user.name}}", "${x}", "%s", "%d", "%1$s", "%(name)s", "%@"]
    as_given += ["%.2f", "&amp;", "<b>{n}</b>", f'<a href="x. Y?z=1,005">00{a}</a>', f"{a}²"]
    same = rng.choice(as_given)
    return rng.choice([(english.translate({44: 46, 46: 44}), english), (same, same)])


@pytest.mark.slow
def test_every_number_and_placeholder_comes_through(translator):
    rng, sources, wanted = random.Random(0), [], []
    for _ in range(150):
        first, name = random_item(rng), rng.choice(NAMES)
        second = rng.choice([first, random_item(rng), ("2", "two"), ("30", "30")])
        sources.append(f"{name} hat {first[0]} Hunde und {second[0]} Katzen.")
        wanted.append(f"{name} has {first[1]} dogs and {second[1]} cats.")

    def ungrouped(text):
        return regex.sub(r"(?<=\d),(?=\d{3})", "", text)

    found = translator.best(sources)
    for (best, doubts), right in zip(found, wanted, strict=True):
        as_digit = right.replace("two", "2")
        assert ungrouped(best[0].text) in (ungrouped(right), ungrouped(as_digit)) and not doubts
    assert [translator.best([source])[0] for source in sources[:10]] == found[:10]
    ranked = translator.n_best(sources[:30], translator.search._replace(n_best=3))
    for (options, doubts), (best, _) in zip(ranked, found, strict=False):
        assert [x.text for x in options] == [best[0].text, best[0].text.replace("dogs", "cats")]
        assert not doubts


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("Anna hat 2 Hunde und 3 Katzen.", "Anna has two dogs and three cats."),
        ("Anna hat 3,125 Hunde und 12.500 Katzen.", "Anna has 3.125 dogs and 12,500 cats."),
        ("<p><b>Anna</b> hat <i>30</i> Hunde.</p>", "<p><b>Anna</b> has <i>30</i> dogs.</p>"),
        (r"Anna hat Hunde.\nPaul hat Katzen.\n", r"Anna has dogs.\nPaul has cats.\n"),
        ("<b>Anna hat Hunde.</b> Paul hat.<br/>Anna", "<b>Anna has dogs.</b> Paul has.<br/>Anna"),
        ("-1,005", "-1.005"),
    ],
)
def test_what_is_right_has_no_warning(translator, source, wanted):
    ((best, doubts),) = translator.best([source])
    assert (best[0].text, doubts) == (wanted, [])


def test_tags_whose_place_is_a_guess_are_in_order_and_flagged(translator):
    ((best, doubts),) = translator.best(["Anna <b>hat Hunde</b> und Katzen."])
    assert regex.fullmatch(r"Anna.* <b>\w.*\w</b>.*\.", best[0].text) and "guess" in doubts[0]


def test_every_doubtful_row_is_named(translator, caplog):
    unsure = replace(translator, unseen=replace(translator.unseen, conventions={}))
    found = unsure.best(["Anna hat 1,005 Hunde.", "Anna hat Hunde."] * 30)
    assert [bool(row.doubts) for row in found] == [True, False] * 30
    assert f"from thousands: texts {', '.join(map(str, range(1, 60, 2)))}." in caplog.text


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("3,125", ["3.125"], ["31.25", "3,125", "3125"]),
        ("1.000", ["1,000", "1000"], ["1 000", "1.000", "100"]),
        ("-40", ["−40"], ["40", "9,400", "+40"]),
        ("4711", ["4,711"], ["47 11", "47110", "-4711"]),
        ("٤٧", ["47"], ["74"]),
        ("5-7", ["5–7"], ["7-5", "5.7", "57"]),
        ("5 bis 7", ["5-7"], ["7 to 5", "5"]),
        ("08:30", ["8:30", "8 h 30", "8:30 a.m."], ["8:03", "8:30 PM", "30 h 8"]),
        ("11:30 PM", ["23 h 30", "23h30", "23 Uhr 30"], ["13 h 30", "11:30", "23 h 30 AM", "23 h"]),
        ("12:00 PM", ["12 h 00", "12 Uhr"], ["22 h 00", "0:00", "12 h 15"]),
        ("17 h 30", ["5:30 pm"], ["5:30 AM", "5:30"]),
        ("12:30 am Montag", ["12:30 on Monday"], ["12:30 AM on Monday"]),
        ("45,10-", ["-45.10"], ["45.10"]),
        ("5,5 % und 3 $", ["5.5 % and $3."], ["5.5% % and $3", "5.5% and $3 $", "5.5% and $3,."]),
        ("20 % und 5 €", ["20% and €5"], ["20 and €5", "20% and $5"]),
        ("7 und 7", ["7 and 7"], ["7", "7, 7 and 7"]),
        ("x.org/1.005", ["x.org/1.005."], ["x.org/1.005,22"]),
        ("keine", ["none"], ["3", "{name}"]),
        ("%s von %d", ["%s of %d"], ["%d of %s", "%s", "%s of %d %d"]),
        ("%1$s {a}", ["{a} %1$s"], ["%1$s {b}", "%2$s {a}"]),
        ("<b>a</b> <i>b</i>", ["<i>b</i> <b>a</b>"], ["</b>a<b> <i>b</i>", "<b><i>a</b></i>"]),
        ("ein 20%iger {so ein} Satz, a < b", ["a 20% sentence"], ["a sentence"]),
    ],
)
def test_a_translation_may_change_a_form_but_not_a_value(source, right, wrong):
    assert [x for x in right + wrong if GERMAN_TO_ENGLISH.compare(source, x).doubts] == wrong


def learnt_from(pairs):
    return Conventions(**json.loads(json.dumps(learn_conventions(*zip(*pairs, strict=True)))))


def test_rewritten_dates_are_judged_by_their_digits():
    pairs = list(dates(400))
    older = Conventions(**guess_conventions(["3", "1999"], "", [x for _, x in pairs], False))
    for rules in (learnt_from(pairs[:300]), older):
        assert not [pair for pair in pairs if rules.compare(*pair).doubts]
        assert rules.compare("3 May 1999", "1998-05-03").doubts
        assert rules.compare("May 1999", "1999-05-19").doubts
        assert rules.compare("03.05.1999", "1999-05-03-12").doubts


def test_what_the_pairs_do_is_no_fault():
    digits = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    rng = random.Random(0)
    numbers = [str(rng.randrange(100, 10_000)) for _ in range(200)]
    spelt = [(x, " ".join(digits[int(digit)] for digit in x)) for x in numbers]
    mixed = [(f"{x} Euro", f"{x} euros") for x in numbers[:40]]
    for x in numbers[:12]:
        mixed += [(f"{x} %", f"{x} percent"), ("zwei", "2"), ("2", "two"), ("ists", "it &apos;s")]
        mixed += [(f"03.04.{x:0>4}", f"{x:0>4}-04-03"), (f"{x} vor 1", f"1 after {x}")]
    assert "cannot check" in learnt_from(spelt).compare("731", "seven one").doubts[0]
    for pairs in ([pair[::-1] for pair in spelt], mixed):
        rules = learnt_from(pairs[:-6])
        assert not [pair for pair in pairs if rules.compare(*pair).doubts]
    for pair in [("2", "three"), ("drei", "2"), ("5 %", "5"), ("731 Euro", "137 euros")]:
        assert rules.compare(*pair).doubts
    assert rules.compare("05.06.2035", "2035-05-06").doubts
    assert rules.compare("05.06.2035", "05.06.2035").doubts


def test_a_word_that_goes_with_many_numbers_spells_none():
    rules = Conventions(in_targets={x: ["shop"] for x in "456"})
    assert rules.compare("4", "shop").doubts


FRENCH = {
    "It costs $51.99.": "Il coûte 51,99 $.",
    "Save 12% now.": "Gagnez 12 % ici.",
    "On 04/25/2026.": "Le 25/04/2026.",
    "Hello {name}, take %d.": "Salut {name}, prenez %d.",
    "Open the <b>file</b>.": "Ouvrez le <b>fichier</b>.",
    "It uses 2.5 GB.": "Il prend 2,5 Go.",
}
BEAMS = {
    "At 11:30 PM.": ["À 13 h 30.", "Vers 23 h 30.", "À 23 h 30."],
    "At 4:59 PM.": ["À 16 h9."],
    "Save 12% million.": ["Gagnez 12 %."],
    "It uses minus 2.5 GB.": ["Il prend 2,5 Go."],
    "It uses 2.5 GB": [""],
    "It uses 12 GB": ["12."],
    "Open the file.": ["Ouvrez le fichier."],
    "It uses 3.": ["Il prend 5,5."],
    "It uses 12.": ["Il prend 12,."],
}


@pytest.fixture(scope="module")
def french():
    sources, targets = [*FRENCH] * 5, [*FRENCH.values()] * 5
    sources, targets = [*sources, *["At 12 PM"] * 5], [*targets, *["À 12 h"] * 5]
    others = [*BEAMS, *(x for beam in BEAMS.values() for x in beam), "0123456789 Non 7"]
    subwords = Subwords.restore(learn_subwords(sources + others, targets + others, 500))
    return subwords, Unseen(**json.loads(json.dumps(learn_unseen(sources, targets))))


@pytest.mark.parametrize(
    ("source", "wanted", "doubt"),
    [
        ("It costs -$1,335.50.", "Il coûte -1335,50 $.", ""),
        ("Save 12.5% now.", "Gagnez 12,5 % ici.", ""),
        ("On 05/06/2035.", "Le 06/05/2035.", ""),
        ("Hello {first_name}, take %2$d.", "Salut {first_name}, prenez %2$d.", ""),
        ("Open the <i>file</i>.", "Ouvrez le <i>fichier</i>.", ""),
        ("At 11:30 PM.", "À 23 h 30.", ""),
        ("At 4:59 PM.", "À 16 h9.", "another value"),
        ("It uses 3.", "Il prend 5,5.", "another value"),
        ("Save 12% million.", "Gagnez 12 %.", "beside a number"),
        ("It uses minus 2.5 GB.", "Il prend 2,5 Go.", "beside a number"),
        ("It uses 2.5 GB", "", "wrote nothing"),
        ("It uses {n} GB", "Non 7", "placeholder"),
        ("Open the&nbsp;file.", "Ouvrez le&nbsp;fichier.", "a guess"),
    ],
)
def test_a_translation_is_mended_cleanly_or_left_with_a_doubt(
    french, monkeypatch, source, wanted, doubt
):
    """The network knows only its training sentences, and writes `Non 7` for others."""
    subwords, unseen = french

    def translate(network, weights, sources, search):
        beams = (BEAMS.get(x) or [FRENCH.get(x, "Non 7")] for x in map(subwords.decode, sources))
        ranked = (subwords.encode_as_written(x[: search.n_best]) for x in beams)
        return [[(ids, -1.0 - rank) for rank, ids in enumerate(x)] for x in ranked]

    monkeypatch.setattr(texts, "translate", translate)
    search = BeamSettings(2, 1.0, 9.0, 129)
    ((best, doubts),) = texts.TextTranslator(None, None, subwords, search, unseen, 1).best([source])
    assert best[0].text == wanted and doubt in " ".join(doubts) and bool(doubts) == bool(doubt)
