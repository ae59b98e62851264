from pathlib import Path

import numpy as np
import pytest

from wordlab.research.data.io.numeric import numbers
from wordlab.research.data.io.tables import Table, stream_table
from wordlab.research.errors import InputError


def read(text):
    Path("t.csv").write_text(text, encoding="utf-8")
    table = stream_table(Path("t.csv"), ["a"])
    return numbers(table, range(len(table.columns))).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,1234\n-.002,12345.25\n",
        "a;b\n1,5;1234\n-0,002;12345,25\n",
        "a;b\n1,500;1.234\n-2E-3;12.345,25\n",
        'a,b\n1.500,"1,234"\n-0.002,"12,345.25"\n',
        "a;b\n 1,5 ;1\u00a0234\n\u22120,002;12 345,25\n",
        "a,b\n１．５,1’234\n－.002,12345.25\n",
        "0,1\n1.5,1234\n-.002,12345.25\n",
    ],
)
def test_every_way_of_writing_numbers_gives_the_same_ones(text):
    assert read(text) == [[1.5, 1234], [-0.002, 12345.25]]


@pytest.mark.parametrize("cell", ["", "NaN", "inf", "1e999", "n/a", "1_000", "3 kg", "1.2.3"])
def test_a_cell_that_is_no_number_is_named(cell):
    with pytest.raises(InputError, match=r"row 2 below the header \(3 with it\), column 'b'"):
        read(f"a,b\n1,2\n3,{cell}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1,234;5\n", "1.234 or 1234"),
        ("a;b\n1.250;80\n2.400;60\n", "1.250 or 1250"),
        ("a\tb\n1.250\t80\n980\t60\n", "1.250 or 1250"),
        ("a;b\n1,5;2.5\n", "mixes decimal points"),
        ("0.5,2\n3,4\n", "Add a header row"),
    ],
)
def test_doubt_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_long_table_is_read_to_the_last_bit_and_its_late_fault_is_placed():
    values = np.random.default_rng(0).normal(size=(40_000, 2))
    rows = [[repr(a), "x", b] for a, b in values.tolist()]
    np.testing.assert_array_equal(numbers(Table("t", ["a", "x", "b"], iter(rows)), [0, 2]), values)
    rows[-1][2] = None
    with pytest.raises(InputError, match="row 40000 .* 'b': it is blank"):
        numbers(Table("t", ["a", "x", "b"], rows), [0, 2])


def test_three_decimals_are_decimals_and_a_late_comma_settles_early_dots(caplog):
    assert read("a,b\n1.250,800\n2,900\n") == [[1.25, 800], [2, 900]]
    assert not caplog.text
    assert read("a\tb\n1.250\t8\n") == [[1.25, 8]]
    assert "read as the first" in caplog.text
    assert read("a;b\n" + "1.250;8\n" * 40_000 + "3;0,5\n")[::40_000] == [[1250, 8], [3, 0.5]]
