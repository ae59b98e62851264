from pathlib import Path

import pytest

from wordlab.research.data.datasets.conll import ConllFile
from wordlab.research.errors import InputError

WORDS = [["#", "New", "York", "#monday"], ["#tag", "I"]]
TAGS = [["O", "B-LOC", "I-LOC", "O"], ["B-X", "O"]]
CONLLU = """# text = Vámonos Ana
1-2\tVámonos\t_\t_\t_\t_\t_\t_\t_\t_
1\tVamos\tir\tVERB\tv\t_\t0\troot\t_\t_
2\tnos\tyo\tPRON\tp\t_\t1\tobj\t_\t_
2.1\tva\tir\tVERB\tv\t_\t_\t_\t_\t_
3\tAna María\tAna\tPROPN\tn\t_\t1\tvocative\t_\tSpaceAfter=No|NER=B-PER
"""


def opened(text):
    return ConllFile(Path("f"), text.split("\n"))


def read(text, column=None):
    blocks = list((file := opened(text)).sentences())
    return list(map(file.words, blocks)), file.tags(blocks, column)


@pytest.mark.parametrize(
    "row, between",
    [
        ("{word}\t{tag}", "\t"),
        ('"{word}"\t"{tag}"', ""),
        ("  {word}   {tag} ", "\n\n# a comment\n# other"),
        ("{word} NN I-NP {tag}", "\n-DOCSTART- -X- O O\n"),
        ("{word} NN\t{tag}\t", "-DOCSTART-"),
        ("{n}\t{word}\t{tag}\t-\t-", "\n# newdoc id = 2\n# text = a b"),
        ("{n}\t{word}\t{tag}\tO", "\n#\thttp://a.de\t[2009]\tO"),
        ("{word} _ _ {tag}", "\n# id 12\tdomain=en"),
    ],
)
def test_published_layouts_give_the_same_sentences(row, between):
    first, second = (
        "\n".join(
            row.format(n=n, word=w, tag=t) for n, (w, t) in enumerate(zip(*pair, strict=True), 1)
        )
        for pair in zip(WORDS, TAGS, strict=True)
    )
    assert read(f"{first}\n{between}\n{second}") == (WORDS, TAGS)


def test_other_layouts():
    assert read("O\tin\nB-LOC\tRome") == ([["in", "Rome"]], [["O", "B-LOC"]])
    assert read("Word Tag\nin O\n\u00a0 O") == ([["in", "\u00a0"]], [["O", "O"]])
    assert read("a\tO\n \tO\nb c\tB-X") == ([["a", " ", "b c"]], [["O", "O", "B-X"]])
    assert read("# note\na DT\n# #\n#x HT") == ([["a", "#", "#x"]], [["DT", "#", "HT"]])
    assert read("a DT O\nb NN B-X", "2")[1] == [["DT", "NN"]]


def test_conllu():
    assert read(CONLLU) == ([["Vamos", "nos", "Ana María"]], [["VERB", "PRON", "PROPN"]])
    assert read(CONLLU, "XPOS")[1] == [["v", "p", "n"]]
    assert read(CONLLU, "ner")[1] == [["O", "O", "B-PER"]]
    with pytest.raises(InputError, match="no column 'name'"):
        read(CONLLU, "name")
    with pytest.raises(InputError, match="has the words"):
        read(CONLLU, "2")
    file = opened(CONLLU)
    lines = list(file.with_tags(list(file.sentences()), [["A", "B", "C"]]))
    assert lines[:2] == file.lines[:2] and lines[2].endswith("root\t_\tPredictedTag=A")
    assert lines[5].endswith("NER=B-PER|PredictedTag=C")


@pytest.mark.parametrize("line", ["alone", "#alone", "\tO", "a\tb\tO"])
def test_a_malformed_line_is_named(line):
    with pytest.raises(InputError, match="line 4"):
        read(f"a\tO\n\nb\tO\n{line}\nc\tO")


@pytest.mark.parametrize(
    "text, expected",
    [
        ("a O\nb B-X", True),
        ("a\nb\n\nc\nd\n", True),
        ("a DT\nb NN\n\nc DT\nd NN", True),
        ("I love Rome\nI hate rain", False),
        ("Rome\nParis", False),
        ("One line\nand a second\n\nA third one here\nend", False),
        ("text\tsize\na red hat\tS\na blue hat\tM", False),
    ],
)
def test_a_word_a_line_is_told_from_a_text_a_line(text, expected):
    assert opened(text).has_a_word_a_line() == expected
