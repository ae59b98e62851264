from pathlib import Path

import pytest
import xlsxwriter

from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.data.io.tables import read_table
from wordlab.research.errors import InputError


@pytest.fixture
def book():
    sheets = {
        "Pivot": [["Row Labels", "Count of text"], ["a", 2]],
        "Summary": [["label", "rows"], ["a", 2]],
        "Template": [["text", "label"]],
        "Old": [["text", "label"], ["old", "a"]],
        **{f"Week {week}": [["week"], [week]] for week in range(40)},
        "Tickets": [["Export"], ["id", "Text"], [1, "new"]],
    }
    with xlsxwriter.Workbook("book.xlsx") as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for y, row in enumerate(rows):
                sheet.write_row(y, 0, row)
        workbook.get_worksheet_by_name("Old").hide()
        chart = workbook.add_chart({"type": "bar"})
        chart.add_series({"values": "=Pivot!$B$2:$B$2"})
        workbook.add_chartsheet("Chart").set_chart(chart)
    return "book.xlsx"


def test_the_visible_sheet_with_the_wanted_column_is_read_and_named(book, caplog):
    assert TextSource(book).table().rows == [[1, "new"]]
    assert "only 'Tickets'" in caplog.text


def test_any_sheet_can_be_named_in_any_letter_case(book):
    assert TextSource(book, sheet="old").table().rows == [["old", "a"]]
    with pytest.raises(InputError, match="no sheet 'May'. Give --sheet one of 'Pivot', 'Summary'"):
        TextSource(book, sheet="May").table()


def test_several_fitting_sheets_are_named_and_none_gives_a_short_message(book):
    with pytest.raises(InputError, match="'Week 0', .*'Week 39'. Choose one with --sheet"):
        TextSource(book, "week").table()
    with pytest.raises(InputError, match="'Summary' has 'label', 'rows'.*--text-column") as error:
        TextSource(book, "body").table()
    assert len(str(error.value)) < 500


def test_only_a_workbook_has_sheets():
    Path("a.csv").write_text("text\na\n")
    with pytest.raises(InputError, match="Leave out --sheet"):
        read_table(Path("a.csv"), sheet="a")
    for name in ("wikipedia", "."):
        with pytest.raises(InputError, match="Leave out --sheet"):
            TextSource(name, sheet="a").table()


def test_a_number_too_large_for_its_time_format_is_explained():
    with xlsxwriter.Workbook("a.xlsx") as workbook:
        workbook.add_worksheet().write(0, 0, 1e9, workbook.add_format({"num_format": "[h]:mm"}))
    with pytest.raises(InputError, match="format it as a number"):
        read_table(Path("a.xlsx"))
