import random
from pathlib import Path

import numpy as np
import pytest

from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.groups.draft import draft_keyword_file
from wordlab.research.tasks.labelling.groups.phrases import Phrases
from wordlab.research.tasks.labelling.keywords.files import read_keywords
from wordlab.research.tasks.labelling.keywords.matching import Keywords


def phrases_of(*kinds):
    rng, fillers = random.Random(0), [a + b + "x" for a in "bcdfg" for b in "aeiou"]
    rows = [kind.format(*rng.sample(fillers, 2)) for kind in kinds for _ in range(20)]
    return Phrases(rows, np.arange(len(rows)) // 20), BagOfWords(rows)


def named(*groups, excluded=()):
    """Each group's phrases, from its texts between bars."""
    rows = [(text, group) for group, texts in enumerate(groups) for text in texts.split("|")]
    texts, numbers = zip(*rows, strict=True)
    phrases = Phrases(texts, np.array(numbers), excluded=excluded)
    return [phrases.distinctive(group) for group in range(len(groups))]


def test_names_come_from_distinctive_phrases_in_any_script():
    phrases, _ = phrases_of("the credit card {} the {}", "the {} пароль the {}", "the {} 配送 {}")
    first = [name.split(" / ")[0] for name in phrases.names()]
    assert first == ["credit card", "пароль", "配送"]


SURVEYS = {
    "die Gebühr wurde erhöht|es wurde eine Gebühr verlangt|wurde die Gebühr bezahlt": "gebühr",
    "je n'ai pas l'application|l'application ne marche pas|pas d'application": "application",
    "la salle de bain est sale|pas de salle de bain": "salle de bain",
    "el paquete no ha llegado|no me ha gustado el paquete": "paquete",
    "я не видел, где курьер|у меня не был курьер": "курьер",
    "kargo için çok bekledim.|bu çok yavaş bir kargo, sizin için.": "kargo",
    "لم يصل الطرد إلى البيت|لم أجد الطرد في المكتب": "الطرد",
    "手続きが遅いです|手続きを教えてください|この手続きは難しいです": "手続き",
    "パスワードを忘れました|パスワードが違います": "パスワード",
    "我的包裹丢了|包裹的包装破了|请查包裹|包裹在哪里": "包裹",
    "ลืมรหัสผ่าน|รหัสผ่านผิด|ขอรหัสผ่านใหม่|เปลี่ยนรหัสผ่าน": "รหัสผ่าน",
    "배송이 느려요|배송을 기다립니다|배송은 언제": "배송",
}


@pytest.mark.parametrize(("texts", "word"), SURVEYS.items(), ids=range(len(SURVEYS)))
def test_a_name_has_whole_content_words_even_without_other_rows(texts, word):
    assert named(texts) == [[word]]


def test_each_text_has_the_stop_words_of_its_own_language():
    english = "the car is at the war museum|a car for the war veterans|is my car from the war"
    german = "es wurde nicht das Paket|das Paket wurde nicht zu uns"
    assert [set(words) for words in named(english, german)] == [{"car", "war"}, {"paket"}]


def test_a_stop_word_names_the_group_that_is_about_it():
    nothing = "nothing could be better|I think nothing is missing|nothing is better|better food"
    assert "nothing" in named(nothing, "the food|the room")[0]
    assert named("c'est bien cher|il est si cher|cher pour moi", "le colis")[0] == ["cher"]


def test_redaction_marks_addresses_and_excluded_words_stay_out():
    texts = "|".join(
        f"[NAME] XXXX, {who} <PERSON_1> {{{{EMAIL}}}} XX/XX/2020 a@shop.com http://shop.com rude"
        for who in ["José's", "JOSE", "Ann-Marie", "ann", "田中様", "Lee"] * 2
    )
    assert named(texts, excluded=["jose", "Ann Lee", "田中", "様"]) == [["rude"]]


def test_names_that_a_title_or_a_formula_gives_away_stay_out():
    people = "Frau Schmidt|Dr. Anna Weber|Mr Lee|WEBER|regards, Kevin|Kevin|I spoke to Mrs Lee"
    texts = "|".join(f"{who}, the Visa" for who in people.split("|") * 2)
    assert set(named(texts)[0]) <= {"visa", "regards", "spoke"}
    assert "gitarre" in named("wo eine Frau Gitarre spielt|die Gitarre")[0]
    assert "bill" in named("Mr Bill|the bill|a bill")[0]


def test_a_name_prefers_a_phrase_and_leaves_out_a_weak_word():
    rates = ["the exchange rate"] * 9 + ["exchange"] * 8 + ["a rate, foreign"] * 3
    pins = ["change my pin"] * 4 + ["change the pin"] * 4 + ["pin, change"] * 12
    phrases = Phrases(rates + pins, np.arange(40) // 20)
    assert phrases.names() == ["exchange rate", "change pin"]
    assert "foreign" in phrases.distinctive(0)


def test_a_keyword_is_neither_from_a_few_misplaced_rows_nor_a_shortened_phrase():
    texts = ["exchange"] * 46 + ["delivery"] * 4 + ["change my pin"] * 20 + ["change", "pin"] * 30
    phrases = Phrases(texts, np.repeat([0, 1, 2], [50, 20, 60]))
    assert phrases.keywords(0) == ["exchange"] and phrases.keywords(1) == []


def test_rows_outside_any_group_serve_for_comparison():
    texts = ["hotel pool", "pool, hotel", *["hotel"] * 30]
    assert Phrases(texts, np.array([0, 0] + [-1] * 30)).names()[0].startswith("pool")


def test_the_draft_covers_a_group_of_many_small_subjects():
    things = [f"{a}{b}ware" for a in "bcd" for b in "aeiou"]
    texts = [f"the {thing}, {n}" for thing in things for n in range(6)]
    texts += [f"refund {n}" for n in range(40)]
    phrases, bags = Phrases(texts, (np.arange(130) >= 90).astype(int)), BagOfWords(texts)
    matches = Keywords({"a": phrases.keywords(0), "b": phrases.keywords(1)}).match(bags)
    assert matches.votes[bags.text_of_row].tolist() == [0] * 90 + [1] * 40


def test_groups_that_no_phrase_sets_apart_still_give_a_valid_file():
    phrases, bags = phrases_of("refund {} {}", "{} {}", "{} {}")
    lists = {'a "b": #c': [*phrases.keywords(0), "ß"], "unmatched": ["zzz", "ss"], "empty": []}
    Path("draft.yaml").write_text(draft_keyword_file(lists, dict.fromkeys(lists, 20), bags))
    assert read_keywords(Path("draft.yaml")).lists() == {'a "b": #c': ["refund"], "other": []}
    assert len(set(phrases.names())) == 3
