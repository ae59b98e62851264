import csv
import io
from pathlib import Path

import pytest

from wordlab.research.data.io.tables import Table, read_table
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.inputs.review_files import (
    ReviewedRow,
    read_reviewed,
    skipped_rows,
    write_review,
)

TEXTS = [
    "it’s urgent, für mich 😀",
    "=1+1",
    "-refund is late",
    'one; two, "three"',
    "Возврат денег",
    "请退款",
    "two\nlines",
    "007",
    "zażółć the rest",
]
LABELS = ["a", "b", "Rückgabe"] * 3


def written(labels=("",) * 9, extra=()):
    rows = [[i + 1, t, x, *extra] for i, (t, x) in enumerate(zip(TEXTS, labels, strict=True))]
    columns = ["row", "text", "label", "drawn"][: len(rows[0])]
    write_review(Path("review.csv"), Table("", columns, rows), ["a", "b"])
    return Path("review.csv").read_bytes()


def saved(rows, encoding, separator=","):
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=separator).writerows(rows)
    Path("filled.csv").write_bytes(text.getvalue().encode(encoding, "replace"))
    return Path("filled.csv")


def assert_whole(path):
    rows = read_reviewed(path, TEXTS)
    assert [row.position for row in rows] == list(range(9))
    assert [(row.text, row.label) for row in rows] == list(zip(TEXTS, LABELS, strict=True))


def test_the_workbook_holds_every_text_as_it_is_and_the_csv_has_no_byte_order_mark():
    assert written(LABELS).startswith(b"row,")
    assert read_table(Path("review.xlsx"), ["text"]).texts("text", "") == TEXTS
    assert_whole(Path("review.xlsx"))
    assert_whole(Path("review.csv"))


def test_a_begun_file_is_kept_and_the_unfilled_twin_points_to_it():
    Path("review.xlsx").write_text("begun")
    written()
    assert Path("review.xlsx").read_text() == "begun"
    with pytest.raises(InputError, match="If you filled in review.xlsx"):
        read_reviewed(Path("review.csv"), TEXTS)


@pytest.mark.parametrize("opened", ["utf-8", "cp1252", "cp1251", "mac_roman"])
@pytest.mark.parametrize("separator", ",;")
def test_a_csv_comes_back_from_any_code_page(opened, separator):
    header, *rows = csv.reader(io.StringIO(written().decode(opened, "replace"), newline=""))
    rows = [[*row[:2], label] for row, label in zip(rows, LABELS, strict=True)]
    rows[1][1], rows[2][1], rows[7][1] = "2", "#NAME?", "7"
    assert_whole(saved([header, *rows], "utf-8-sig", separator))


@pytest.mark.parametrize("extra", [(), ("random",)])
def test_lines_that_excel_put_in_one_column_with_the_labels_beside_them(extra):
    header, *rows = csv.reader(io.StringIO(written(extra=extra).decode()), delimiter=";")
    labels = iter(LABELS)
    rows = [row if row == ['7,"two'] else [*row, next(labels)] for row in rows]
    assert_whole(saved([[*header, "", ""], *rows], "utf-8-sig", ";"))


@pytest.mark.parametrize("name", ["review_excel_utf8.csv", "review_excel_ansi.csv"])
def test_files_that_excel_saved(name, cases):
    texts = read_table(cases / "files" / "accents.csv", ["text"]).texts("text", "")
    rows = read_reviewed(cases / "files" / name, texts)
    assert sorted(row.position for row in rows) == list(range(122))


def test_a_row_number_does_not_pass_another_text_off_as_the_datas():
    others = ["für dich", "other", "-refund is early", "one", "Возврат товара", "请登录"]
    rows = [[number, text, "a"] for number, text in enumerate(others, 1)]
    found = read_reviewed(saved([["row", "text", "label"], *rows], "utf-8"), TEXTS)
    assert [(row.position, row.text) for row in found] == [(-1, text) for text in others]


def test_labels_that_excel_added_to_a_utf8_file_in_its_own_code_page():
    mixed = written(LABELS).replace("Rückgabe".encode(), "Rückgabe".encode("cp1252"))
    Path("filled.csv").write_bytes(mixed)
    assert_whole(Path("filled.csv"))


HEADER = "This message came through the contact form of our app, and nobody has read it yet. " * 4


def positions(cells, texts):
    rows = [[number, cell, "a"] for number, cell in enumerate(cells, 1)]
    found = read_reviewed(saved([["row", "text", "label"], *rows], "utf-8"), texts)
    return [row.position for row in found]


def test_a_long_shared_header_does_not_pass_one_months_labels_to_the_next():
    february = [HEADER + end for end in ("Hello", "My card is late", "Where is it?", "No way")]
    january = [HEADER + end for end in ("Hello", "My PIN is lost", "", "Hi")]
    assert positions(january, february) == [0, -1, -1, -1]
    assert positions([text[:255] for text in january], february) == [-1] * 4


def test_the_numbers_of_a_file_from_other_data_count_for_nothing():
    assert positions(["one", "two", "Ref 12"], ["three", "four", "Box 7"]) == [-1] * 3


def test_a_text_that_was_cut_short_or_lost_its_accents_is_still_found():
    texts = [f"zażółć 😀 {HEADER}", f"first {HEADER}", HEADER * 60 + "one", HEADER * 60 + "two"]
    cells = [f"zazólc ?? {HEADER}", texts[1][:254] + "…", texts[2][:16383], texts[3][:16383]]
    assert positions(cells, texts) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("labels", "skipped"), [("a.b.a...", {"1", "3"}), ("abab....", set()), ("aaabbb..", {"6", "7"})]
)
def test_random_rows_are_skipped_unless_they_were_not_reached(labels, skipped):
    rows = [ReviewedRow(str(n), x.strip("."), "random", n, "") for n, x in enumerate(labels)]
    chosen = [ReviewedRow(x, x, "chosen", 0, "") for x in ("", "a")]
    assert skipped_rows(rows + chosen) == skipped
