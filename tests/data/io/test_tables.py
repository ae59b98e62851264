import csv
import datetime
import gzip
import io
import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from wordlab.research.data.io import outputs
from wordlab.research.data.io.outputs import with_columns, write_table
from wordlab.research.data.io.tables import Table, read_table
from wordlab.research.errors import InputError
from wordlab.research.runs.config import RunConfig
from wordlab.research.runs.requests import TextRequest

NAMES = ("text", "label")
ROWS = [
    ["Le café était très bon; merci, à bientôt", "good"],
    ['She said "no"\nand left', "bad"],
    ["NA", "None"],
    ["Größe und Qualität für 5 €", "good"],
]


def delimited(rows, **style):
    text = io.StringIO(newline="")
    csv.writer(text, **{"lineterminator": "\n", **style}).writerows(rows)
    return text.getvalue()


def read(name, content, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(Path(name), NAMES, **options)


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()


RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
CLEAN = delimited([NAMES, *ROWS])
SAVED_AS = {
    "clean.csv": CLEAN,
    "capitals.CSV": delimited([[" Text", "LABEL "], *ROWS]),
    "semicolons.csv": delimited([NAMES, *ROWS], delimiter=";", lineterminator="\r\n"),
    "tabs.csv": delimited([NAMES, *ROWS], delimiter="\t"),
    "mac.tsv": delimited([NAMES, *ROWS], delimiter="\t", lineterminator="\r", quoting=1),
    "title.csv": "Export of May, all shops, by day\n\n" + CLEAN,
    "sep.csv": "sep=;\n" + delimited([NAMES, *ROWS], delimiter=";"),
    "gaps.csv": delimited([NAMES, [], *ROWS[:2], ["", ""], ["  "], *ROWS[2:], ["", ""]]),
    "trailing.csv": delimited([NAMES, *([*row, ""] for row in ROWS)]),
    "spaced.csv": delimited([NAMES, *ROWS], quoting=1).replace('","', '", "'),
    "bom.csv": delimited([NAMES, *ROWS], quoting=1).encode("utf-8-sig"),
    "windows.csv": CLEAN.encode("cp1252"),
    "unicode.csv": CLEAN.encode("utf-16"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "mac.zip": zipped({"a/": "", "a/b.csv": CLEAN, "__MACOSX/a/._b.csv": "x", "a/.DS_Store": "x"}),
    "json.zip": zipped({"b.json": json.dumps(RECORDS), "README.md": "x"}),
    "array.json": json.dumps(RECORDS, indent=1),
    "array.jsonl": json.dumps(RECORDS),
    "wrapped.json": json.dumps({"count": 4, "tags": ["a"], "data": RECORDS}),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "excel.txt": delimited([NAMES, *ROWS], delimiter="\t").encode("utf-16"),
    "doubled.csv": delimited([NAMES, *ROWS], lineterminator="\r\r\n"),
    "lines.jsonl": "\n\n".join(json.dumps({"text": t, "label": x}) for t, x in ROWS),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_files_as_people_save_them(name):
    table = read(name, SAVED_AS[name])
    assert [table.texts(column, "") for column in NAMES] == [*map(list, zip(*ROWS, strict=True))]


def test_an_encoding_other_than_utf8_is_named(caplog):
    read("clean.csv", CLEAN)
    assert not caplog.text
    read("windows.csv", SAVED_AS["windows.csv"])
    assert "not UTF-8" in caplog.text


def test_a_workbook_with_a_cover_sheet_a_title_and_typed_cells():
    with xlsxwriter.Workbook("book.xlsx") as book:
        book.add_worksheet("cover").write(0, 0, "Read me")
        sheet = book.add_worksheet("data")
        for y, row in enumerate([["Survey"], [], ["Text", "Label"], ["fine", 1], [2.5, 0]]):
            sheet.write_row(y, 0, row)
    table = read_table(Path("book.xlsx"), NAMES)
    assert (table.texts("text", ""), table.texts("label", "")) == (["fine", "2.5"], ["1", "0"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", '\n"One"; a, b\n\nTwo; c\x85 d\n\n'),
        ("a.csv", 'text\n"One"; a, b\n\nTwo; c\x85 d\n\n'),
    ],
)
def test_one_column_keeps_its_marks_and_its_inner_blank_lines(name, content):
    assert read(name, content).rows == [['"One"; a, b'], [""], ["Two; c\x85 d"]]


def test_tabs_without_quoting():
    table = read("a.tsv", 'text\tlabel\n"Hi" he said\ta\n"open\tb\n')
    assert table.rows == [['"Hi" he said', "a"], ['"open', "b"]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n\n", "is empty"),
        ("a.csv", "text,label\nok,a\nwell, no,b\nyes, sir,b\n", "row 3: 3 cells"),
        ("a.csv", 'text,label\nok,a\n"never closed,b\nnext,a\n', "line 3: a quotation mark"),
        ("a.csv", "review;stars\nok;1\n", "no column 'text'; its columns are 'review', 'stars'"),
        ("a.csv", "text,Text\na,b\n", "2 columns named"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "gzip"),
        ("a.xlsx", "text,label\n", "not a whole workbook"),
        ("a.parquet", "text,label\n", "not a whole Parquet"),
        ("a.json", '[{"text": "a"},\n{"text": ', "not valid JSON.*line 2"),
        ("a.json", '{"text": {"0": "a"}}', "one array of records"),
        ("a.json", '[{"text": "a"}, 3]', "item 2"),
        pytest.param("a.jsonl", '{"a":' * 5000, "line 1", id="deep"),
        pytest.param("a.zip", zipped({"a.csv": "", "b.csv": ""}), "'a.csv', 'b.csv'", id="two"),
        pytest.param("a.zip", SAVED_AS["mac.zip"][:-30], "not a whole zip", id="cut"),
        ("a.csv", "body,kind\none,image\ntwo,text\nthree,text\n", "are 'body', 'kind'"),
        ("a.docx", "text", "not in a format"),
    ],
)
def test_what_cannot_be_read_names_its_cause(name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content).texts("text", "--text-column")


@pytest.mark.parametrize(
    ("encoding", "message"), [("utf-8", "not all utf-8 text: see line 2"), ("x", "Unknown")]
)
def test_a_wrong_encoding_is_refused(encoding, message):
    with pytest.raises(InputError, match=message):
        read("a.csv", SAVED_AS["windows.csv"], encoding=encoding)


@given(
    st.lists(st.text("ab ,;|\t\n\"'é東#\\", max_size=8), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
)
def test_any_cells_survive_any_separator(texts, separator):
    rows = [[text, "x"] for text in texts]
    assert read("a.csv", delimited([NAMES, *rows], delimiter=separator)).rows == rows


@pytest.mark.parametrize("name", ["a.xlsx", "a.jsonl", "a.parquet"])
def test_typed_outputs_keep_cells_and_run_no_formula(name):
    rows = [["=1+1", "007", 3, 0.5], ["http://a.b", "東京", 4, 1.5]]
    write_table(Path(name), Table("", ["text", "label", "n", "x"], rows))
    assert read_table(Path(name), NAMES).rows == rows


def test_dates_stay_dates_in_a_workbook():
    rows = [["a", datetime.date(2020, 1, 2)], ["b", datetime.datetime(2020, 1, 2, 3, 4)]]
    write_table(Path("a.xlsx"), Table("", ["text", "when"], rows))
    assert read_table(Path("a.xlsx"), NAMES).rows == rows


def test_a_csv_guards_formulas_and_counts_them(caplog):
    cells = ["=1+1", "@me", "- item", "+1.5e3", "-2", "a=b"]
    table = with_columns(Table("", ["text"], [[c] for c in cells]), {"p": [float("nan")] * 6})
    write_table(Path("a.csv"), table)
    written = pd.read_csv("a.csv", dtype=str, keep_default_na=False)
    assert list(written["text"]) == ["'=1+1", "'@me", "'- item", "+1.5e3", "-2", "a=b"]
    assert set(written["p"]) == {""}
    assert "3 cell(s)" in caplog.text


def test_a_failed_write_leaves_the_old_file():
    Path("a.xlsx").write_text("old")
    with pytest.raises(InputError, match="Row 2 does not fit"):
        write_table(Path("a.xlsx"), Table("", ["text"], [["x" * 40_000]]))
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("a.xlsx", "old")]


@pytest.mark.parametrize("separator", ",\t")
def test_a_stray_quote_that_takes_in_rows_is_pointed_out(separator, cases, caplog):
    read("a.csv", (cases / "files/stray_quote.tsv").read_text().replace("\t", separator))
    assert "line 2: a quotation mark opens a cell" in caplog.text


@pytest.mark.parametrize(
    "letter",
    [
        "Dear Ann,\n\nthe parcel came.\nIt was wet, torn, and late.\nBest wishes",
        "Dear team, it came.\nKind regards",
        "Hi Bob,\nthanks,\nAnn",
    ],
)
def test_a_letter_in_a_cell_is_not_taken_for_rows(letter, caplog):
    assert read("a.csv", delimited([NAMES, [letter, "x"]])).rows == [[letter, "x"]]
    assert not caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_colour_codes_are_text(encoding):
    rows = [[f"\x1b[31mERROR\x1b[0m {text}", label] for text, label in ROWS]
    assert read("a.csv", delimited([NAMES, *rows]).encode(encoding)).rows == rows


def test_one_bad_byte_garbles_nothing_else(cases, caplog, monkeypatch):
    for sample in (1 << 20, 100):
        monkeypatch.setattr("wordlab.research.data.io.textfiles.SAMPLE_BYTES", sample)
        rows = read_table(cases / "files/one_bad_byte.csv", NAMES).rows
        assert rows[0] == ["Rückerstattung für Bestellung 0 très cher"]
        assert rows[100] == ["abgeschnitten \ufffd"]
    assert caplog.text.count("line 102") == 2


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("请尽快退款给我们，这个订单有问题", "gbk"), ("Верните деньги за заказ", "cp1251")],
)
def test_another_encoding_is_not_taken_for_damaged_utf8(text, encoding):
    assert read("a.csv", f"text\n{text}\n{text}\n".encode(encoding)).rows == [[text]] * 2


def test_a_stray_carriage_return_starts_no_row(caplog):
    assert read("a.csv", "text,label\na\rb,x\r\nc,y\n").rows == [["a\rb", "x"], ["c", "y"]]
    assert read("a.txt", "one\na\rb\r\r\nc").rows == [["one"], ["a b"], ["c"]]
    assert all(f"{name}, line 2: a carriage return" in caplog.text for name in ("a.csv", "a.txt"))
    assert read("a.txt", "a\rb\rc\n").rows == [["a"], ["b"], ["c"]]


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.json"])
def test_times_and_numbers_keep_their_types(name):
    noon, day = datetime.datetime(2024, 3, 5, 13, 30), datetime.date(2024, 3, 4)
    rows = [["a", day, 5, noon.time(), 1.5e20], ["", noon, "", "", 1]]
    write_table(Path(name), Table("", ["text", "when", "n", "time", "x"], rows))
    first, second = read_table(Path(name), NAMES).rows
    assert (first[2], first[4], second[0]) == (5, 1.5e20, "")
    assert second[2] == ("" if name == "a.xlsx" else None)
    times = (noon, noon.time())
    assert (second[1], first[3]) == (tuple(map(str, times)) if name == "a.json" else times)


def test_a_parquet_column_of_several_types_is_text():
    rows = [[datetime.date(2024, 3, 4), {}, "\ud83d"], [7, {}, None]]
    write_table(Path("a.parquet"), Table("", ["a", "b", "c"], rows))
    assert read_table(Path("a.parquet")).rows == [["2024-03-04", "{}", "\ufffd"], ["7", "{}", None]]


@pytest.mark.parametrize("end", ["", "."])
def test_a_text_that_ends_in_a_line_break_is_no_stray_quote(end, caplog):
    Path("rows.csv").write_text(f'text,label\nplain,a\n"Lost it, sadly.\n{end}",b\n')
    assert len(read_table(Path("rows.csv"), ["text"]).rows) == 2 and not caplog.text


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("a.jsonl", '{"text": null}\n{"text": "a"}\n{}\n', 3),
        ("a.jsonl", '{"text": "", "n": null}\n{"text": "a", "n": 1}\n', 2),
        ("a.json", '[null, "a", ""]', 3),
        ("a.csv", 'text\n""\na\n', 2),
    ],
)
def test_an_empty_record_keeps_its_row(name, content, rows):
    assert read(name, content).texts("text", "") == ["", "a", ""][:rows]


@pytest.mark.parametrize(("rows", "number"), [([["a"]] * 4, 5), ([["a"], ["a" * 2**15]], 3)])
def test_a_table_too_large_for_a_workbook_is_refused_before_the_work(rows, number, monkeypatch):
    monkeypatch.setattr(outputs, "_SHEET_ROWS", 4)
    Path("a.csv").write_text("".join(f"{text}\n" for (text,) in [["text"], *rows]))
    with pytest.raises(InputError, match=f"Row {number} does not fit"):
        TextRequest(input="a.csv", output="b.xlsx").label(RunConfig(), pytest.fail)
    outputs.check_room(Path("b.xlsx"), Table("a", ["text"], [["a"]] * 3))
