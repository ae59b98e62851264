import json
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.segmentation import learn_costs, segment
from wordlab.research.tasks.labelling.keywords.files import read_keywords
from wordlab.research.tasks.labelling.keywords.matching import Keywords
from wordlab.research.tasks.labelling.keywords.patterns import holds


def votes(lists, *texts):
    keywords, bags = Keywords(lists), BagOfWords(texts)
    found = bags.by_row(keywords.match(bags).votes, -1)
    return [keywords.classes[vote] if vote >= 0 else None for vote in found]


@pytest.mark.parametrize(
    ("keyword", "matching", "not_matching"),
    [
        ("Refund", ["a REFUND!", "refund's late", "no-refund"], ["refunds", "nonrefund"]),
        ("credit card", ["Credit\n  Card."], ["card credit", "credit cards", "credit, card"]),
        ("C++", ["in c++.", "C++17"], ["c", "abc++"]),
        ("C", ["plain C, then"], ["C++", "C#", "cat"]),
        (".NET", ["on .net 8"], ["net", "example.net", ".network"]),
        ("Straße", ["STRASSE"], ["Straßenbahn"]),
        ("café", ["cafe\u0301", "cafe"], ["cafè"]),
        ("退款", ["我要退款了"], ["退货款"]),
        ("wifi", ["连不上WiFi了", "ｗｉｆｉ"], ["wifis"]),
        ("คืนเงิน", ["ขอคืนเงินครับ"], ["ขอคืนของ"]),
        ("पैसा", ["मेरा पैसा दो"], ["पैसाल"]),
        ("👎", ["meh👎👎"], ["👍"]),
    ],
)
def test_matching(keyword, matching, not_matching):
    found = votes({"yes": [keyword], "other": []}, *matching, *not_matching)
    assert found == ["yes"] * len(matching) + [None] * len(not_matching)


def test_most_matches_win_a_tie_abstains_and_a_phrase_hides_its_words():
    lists = {"bank": ["credit card"], "games": ["card", "dice"]}
    texts = ["dice, card, credit card", "dice or credit card", "my credit card", ""]
    assert votes(lists, *texts) == ["games", None, "bank", None]


@given(st.lists(st.text("ab +.'退款é", max_size=8), max_size=6), st.text("ab +.'退款é", max_size=3))
def test_the_index_misses_no_text_that_the_pattern_finds(texts, keyword):
    keyword = keyword.strip() or "a"
    wanted = ["yes" if holds(text, keyword) else None for text in texts]
    assert votes({"yes": [keyword], "other": []}, *texts) == wanted


def test_words_are_found_in_text_without_spaces():
    rng = random.Random(0)
    words = [
        "".join(chr(0x4E00 + rng.randrange(500)) for _ in range(1 + i % 3)) for i in range(300)
    ]
    sentences = [rng.choices(words, k=6) for _ in range(600)]
    costs = learn_costs(map("".join, sentences))
    assert sum(segment("".join(own), costs) == own for own in sentences) > 0.8 * len(sentences)
    assert segment("鰯ที่", costs) == ["鰯", "ที่"]


CLEAN = {"billing": ["credit card", "no", "refund"], "login": ["404", "C#"], "other": []}
FILES = {
    "a.json": json.dumps(CLEAN),
    "twice.json": '{"billing": "refund, credit card", "login": [404, "C#"], "other": null,'
    ' "billing": ["no"]}',
    "a.YAML": "login: [404, C#]\nbilling:\n  - refund\n  - no\n  - credit   card\nother:\n",
    "a.toml": 'billing = ["refund", "credit card", "no"]\nlogin = [404, "C#"]\nother = []',
    "a.csv": 'class,keywords\nbilling,"refund, no"\nlogin,404;C#\nother,\nBilling,credit card',
    "titled.csv": "My words;\n\nKeyword;Label\nrefund;billing\nno;\ncredit card;\n404;login\n"
    "C#;login\n;other",
    "pasted.json": f"```json\n{json.dumps(CLEAN)}\n```\n",
    "pasted.csv": "```csv\nclass,keyword\nbilling,refund;no;credit card\nlogin,404;C#\nother,\n```",
    "bare.csv": "billing;refund\nlogin;404\nlogin;C#\nbilling;no, credit card\nother;",
    "printed.csv": "class;keywords\nbilling;['refund', 'no' 'credit card']\n"
    "login;[404, C#]\nother;[]",
    "r.tsv": 'class\tterms\nbilling\tc("refund", "no", "credit card")\nlogin\t{404,C#}\nother\t',
    "records.json": json.dumps([{"class": name, "keywords": CLEAN[name]} for name in CLEAN]),
    "bare.tsv": "billing\trefund\nbilling\tno, credit card\nlogin\t404\nlogin\tC#\nother\t",
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_of_keyword_file_reads_alike(name):
    Path(name).write_text(FILES[name], encoding="utf-8-sig", newline="\r\n")
    assert read_keywords(Path(name)).lists() == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("k.json", '{"a": ["x"],\n"b": ["y"\n}', "line 3"),
        ("k.json", '{"a": ["x"],\n"b": {"c": 1}}', "line 2: 'b' has something else"),
        ("k.json", '["a", "b"]', "does not name its classes"),
        ("k.yaml", "a: [x]\nb: [y\nc: z", "line 3"),
        ("k.yaml", "a: [x]\nb:\n  - #tag", "line 2: 'b' has a blank keyword"),
        ("k.yaml", "a: [x]\nb: [[y]]", "line 2: 'b' has something else"),
        ("k.toml", 'a = ["x"]\nb = [y]', "line 2"),
        ("k.csv", "billing,login\nrefund,password", "Add the header"),
        ("k.json", '{"a": ["x"]}', "a single class"),
        ("k.json", '{"a": ["Refund"], "b": ["refund "]}', "under both 'a' and 'b'"),
        ("k.json", '{"a": ["x"], "b": [], "c": []}', "Only one class may have none"),
    ],
)
def test_a_bad_keyword_file_is_explained(name, content, message):
    Path(name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_keywords(Path(name))


@pytest.mark.parametrize("name", ["keywords_list_cells.csv", "keywords_lists.jsonl"])
def test_a_list_in_a_cell_is_its_keywords(name, cases):
    lists = read_keywords(cases / "files" / name).lists()
    assert lists == {"billing": ["invoice", "refund"], "login": ["password"]}


def test_a_keyword_that_could_name_a_column_makes_no_header(cases):
    lists = read_keywords(cases / "files/keywords_no_header.csv").lists()
    assert [(name, len(lists[name])) for name in lists] == [
        ("billing", 2),
        ("legal", 2),
        ("login", 2),
    ]
    Path("k.csv").write_text("legal,terms\nlegal,contract\nparcel,label\n")
    assert read_keywords(Path("k.csv")).lists() == {
        "legal": ["contract", "terms"],
        "parcel": ["label"],
    }
