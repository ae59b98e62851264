import random

import pytest

from wordlab.research.data.text.boilerplate import Boilerplate, find_boilerplate
from wordlab.research.tasks.labelling.keywords.matching import Keywords

KEYWORDS = Keywords({"billing": ["refund"], "login": ["password"], "phone": ["iphone", "退款"]})
LEGAL = "Our refund policy is on the website, where you can also find the terms of sale."


def bodies(count=200):
    """A third has each of two keywords."""
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghik", k=5)) for _ in range(400)]
    return [
        " ".join(rng.sample([*rng.sample(words, 6), ("refund", "password", "the")[row % 3]], 7))
        for row in range(count)
    ]


@pytest.mark.parametrize("every", [1, 4, 20])
@pytest.mark.parametrize(
    "form",
    [
        "{}\n\n-- \n" + LEGAL,
        "{} " + LEGAL,
        LEGAL + "\n{}",
        "{} Sent from my iPhone",
        "{}\nOn 3 May, {name} wrote:\n> We have your refund request {n}, and\n> will answer soon.",
        "{}\n如需退款请访问我们的网站或者联系在线客服人员谢谢您的支持",
    ],
)
def test_a_repeated_passage_is_removed_and_nothing_else(form, every):
    clean = bodies()
    texts = [
        text if row % every else form.format(text, n=row, name=text[:5].title())
        for row, text in enumerate(clean)
    ]
    found = find_boilerplate(texts, KEYWORDS.classes_in)
    assert list(map(Boilerplate(list(found.passages)).strip, texts)) == clean
    assert max(found.counts(texts)) == 200 // every
    assert find_boilerplate(texts[::-1], KEYWORDS.classes_in) == found


def test_two_footers_that_end_alike_are_both_found_without_keywords():
    end = " and we will help you as soon as we can"
    footers = ("", ". For a refund please write to our billing team" + end, ". Call us" + end)
    texts = [text + footers[row % 3] for row, text in enumerate(bodies())]
    stripped = map(find_boilerplate(texts).strip, texts)
    assert [text.rstrip(". ") for text in stripped] == bodies()


def test_a_stock_request_of_one_class_is_content():
    request = ". I would like to get a refund for my last order."
    texts = [text + request * (row % 6 == 2) for row, text in enumerate(bodies())]
    assert not find_boilerplate(texts, KEYWORDS.classes_in).passages


def test_copies_of_a_text_are_no_footer_and_no_text_is_emptied():
    texts = [*bodies(), *(f"#{number} {LEGAL}" for number in range(100))]
    assert not find_boilerplate(texts, KEYWORDS.classes_in).passages
    assert Boilerplate([LEGAL]).strip(LEGAL) == LEGAL
