from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.terms import TermVectorizer
from wordlab.research.tasks.labelling.keywords.check import check_text
from wordlab.research.tasks.labelling.keywords.files import read_keywords
from wordlab.research.tasks.labelling.keywords.matching import Keywords
from wordlab.research.tasks.labelling.keywords.patterns import holds

CASES = sorted(Path(__file__).parents[3].glob("fixtures/spellings/*.csv"))


def votes(keywords, texts, version=2):
    bags = BagOfWords(texts, version=version)
    found = bags.by_row(keywords.match(bags).votes, -1)
    return [keywords.classes[vote] if vote >= 0 else "other" for vote in found]


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_each_row_is_matched_by_its_class(path):
    rows = pd.read_csv(path)
    assert votes(read_keywords(path.with_suffix(".json")), rows["text"]) == list(rows["label"])


@pytest.mark.parametrize(
    ("keyword", "matching", "not_matching"),
    [
        ("İPTAL", ["iptal", "IPTAL", "İptal et"], ["iptali"]),
        ("επιστροφή", ["ΕΠΙΣΤΡΟΦΗ", "επιστροφη"], ["επιστροφές"]),
        ("πότε", ["ΠΟΤΕ;"], ["ποτέ"]),
        ("devolucion", ["Devolución"], ["devoluciones"]),
        ("pêche", ["PECHE"], ["péché"]),
        ("płatność", ["platnosc"], []),
        ("ștergere", ["ştergere", "stergere"], []),
        ("Rückgabe", ["Rueckgabe", "ruckgabe"], ["Rückgabeschein"]),
        ("bán", ["ban hang", "tôi bán được"], ["bạn", "ban giám đốc"]),
        ("hoan tien", ["tôi muốn hoàn tiền"], []),
        ("счёт", ["счет", "счё\u0301т"], ["счёты"]),
        ("мой", ["МОЙ"], ["мои"]),
        ("check-in", ["check in", "check−in", "check-\nin"], ["check, in", "check - in"]),
        ("re-sign", ["re sign"], ["resign"]),
        ("refund", ["re\u200bfund", "a\u200brefund", "\u202arefund\u202c", "ref\u00adund"], []),
        ("Zorbix® Pro", ["zorbix pro", "Zorbix™ Pro"], []),
        ("m²", ["20 m2"], ["20 m"]),
        ("l'été", ["l’ete", "l´été"], []),
        ("רכב", ["רֶכֶב", "הרכב"], ["מרכב", "רכבת"]),
        ("חשבונית", ["והחשבונית", "בַּחֶשְׁבּוֹנִית"], []),
        ("رد", ["الرد"], ["برد", "ورد"]),
        ("بطاقة ائتمان", ["وبطاقه الائتمان"], []),
        ("کیفیت", ["كيفيت"], []),
        ("نرم\u200cافزار", ["نرمافزار", "نرم افزار", "نرم\u200cافزار"], []),
        ("میخواهم", ["می\u200cخواهم"], ["نمیخواهم"]),
        ("۴۰۴", ["خطای 404", "٤٠٤"], ["4040"]),
        ("배", ["배가 아파요", "배에서는"], ["배송", "택배"]),
        ("차", ["차를"], ["차이"]),
        ("카드", ["카드로", "ATM카드는"], ["카드뮴"]),
        ("신용 카드", ["신용카드가"], []),
        ("iPhone", ["iPhone을", "새iphone"], ["iphones"]),
        ("น้ำ", ["น\u0e4d\u0e49า"], ["นำ", "น้า"]),
        ("ขา", ["ปวดขา"], ["เขา", "ข่าว"]),
        ("แมว", ["เเมว"], []),
        ("कम", ["कम है"], ["काम", "कमी"]),
        ("दिन", ["दिन"], ["दीन", "दान"]),
        ("かき", ["かきを"], ["かぎ"]),
        ("👎", ["👎🏽", "👎\ufe0f"], []),
        ("™", [], ["tm", "a"]),
    ],
)
def test_a_keyword_matches_its_word_as_typed_and_no_other(keyword, matching, not_matching):
    found = votes(Keywords({"yes": [keyword], "other": []}), [*matching, *not_matching])
    assert found == ["yes"] * len(matching) + ["other"] * len(not_matching)


TYPED = st.text("ae é-\u200c\u200b\u0301ıال환불을ป\u0e39'", max_size=7)


@given(st.lists(TYPED, max_size=5), TYPED.filter(lambda text: text.strip(" \u200b")), st.data())
def test_the_index_misses_no_text_in_any_script(texts, keyword, data):
    texts += [data.draw(TYPED) + keyword + data.draw(TYPED), keyword.replace("-", " ")]
    wanted = ["yes" if holds(text, keyword) else "other" for text in texts]
    assert votes(Keywords({"yes": [keyword], "other": []}), texts) == wanted


def test_of_keywords_that_differ_in_accents_the_exact_one_wins():
    keywords = Keywords({"sell": ["bán"], "friend": ["bạn"], "net": ["wi-fi", "wi fi"]})
    assert votes(keywords, ["bán", "bạn", "ban"]) == ["sell", "friend", "other"]
    assert keywords.match(BagOfWords(["wi‐fi"])).by_class.sum() == 1


def test_version_1_matches_only_as_spelt():
    keywords = Keywords({"yes": ["devolución", "iade", "ปู"], "other": []})
    texts = ["DEVOLUCIÓN", "ปู่", "devolucion", "İade"]
    assert votes(keywords, texts, version=1) == ["yes", "yes", "other", "other"]


def test_the_word_model_joins_spellings_too():
    bags = BagOfWords(["envío", "envio", "배송이", "배송은"])
    tfidf = TermVectorizer.fit(bags, 100).transform(bags)
    assert ((tfidf @ tfidf.T).toarray() > 0).sum(axis=1).tolist() == [2, 2, 2, 2]


def test_check_shows_the_spellings_that_matched():
    bags = BagOfWords(["el envio", "El ENVIO", "un envío", "refund"])
    matches = Keywords({"a": ["envío"], "b": ["Refund"]}).match(bags)
    lines = check_text(bags, matches, {"a": [], "b": []}).splitlines()
    assert [line.strip() for line in lines if line.lstrip().startswith("as ")] == [
        "as envio (2), envío (1)"
    ]
