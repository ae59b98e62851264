import numpy as np
import pytest

from wordlab.research.tasks.labelling.inputs.dataset import make_dataset
from wordlab.research.tasks.labelling.inputs.label_files import ReviewedLabel
from wordlab.research.tasks.labelling.inputs.sampling import unsampled_rows
from wordlab.research.tasks.labelling.reports.caveats import blanks_may_mean_none, caveats

ROWS = [f"text {number}" for number in range(600)]


def reviewed(drawn, rows=ROWS):
    answers = [ReviewedLabel(ROWS[n], ("ab"[i % 2],), "random") for i, n in enumerate(drawn)]
    return make_dataset(rows, [None] * len(rows), answers=answers)


@pytest.mark.parametrize("added", [range(400, 600), range(200), range(200, 400)])
def test_rows_that_were_added_after_the_draw_are_named(added):
    old = np.setdiff1d(range(600), added)
    first, last = unsampled_rows(dataset := reviewed(old[::10]))
    assert abs(first - added.start) <= 10 and abs(last - added.stop) <= 10
    assert f"Rows {first} to {last} have few" in caveats(dataset)[0]


def test_a_second_round_does_not_hide_that_the_first_missed_the_new_rows():
    assert unsampled_rows(reviewed([*range(0, 300, 5), *range(1, 600, 20)]))[1] == 600


def test_a_fair_draw_needs_no_remark_even_where_some_texts_are_frequent():
    rng = np.random.default_rng(0)
    numbers = rng.zipf(1.3, 2000) % 600
    drawn = np.unique(rng.choice(numbers, 150))
    assert caveats(reviewed(drawn, [ROWS[n] for n in numbers])) == []


def test_labels_of_another_table_are_said_to_be_so():
    assert "20 of the random labels are of texts that" in caveats(reviewed(range(20), ROWS[20:]))[0]


def test_blanks_are_suspect_only_if_no_labelled_row_is_without_a_class():
    given = [("a",), None, ("a", "b"), None] * 10
    assert blanks_may_mean_none(dataset := make_dataset(ROWS[:40], given, True))
    assert "nothing of rows that have none" in " ".join(caveats(dataset))
    assert not blanks_may_mean_none(make_dataset(ROWS[:40], [(), *given[1:]], True))
