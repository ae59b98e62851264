from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

from wordlab.research.data.io.outputs import write_table
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.keyword_classifier.reviews import (
    Review,
    read_review,
    review_table,
    warn_if_chosen,
)

TEXTS = ["=sum of parts", "", "long " * 100 + "end", "Twin", "twin"]
BAGS = BagOfWords(TEXTS)


def labels_by_row(content):
    Path("review.csv").write_text(content)
    review = read_review(Path("review.csv"), TEXTS, BAGS, ["a", "b"], "text")
    return BAGS.by_row(review.known(len(BAGS.texts)), -1).tolist(), len(review.labels)


def test_a_written_sample_reads_back_once_it_is_filled_in():
    table = review_table(TEXTS, BAGS, None, 100, 0)
    assert sorted(row[0] for row in table.rows) == [1, 3, 4, 5]
    write_table(Path("blank.csv"), table)
    filled = Path("blank.csv").read_text().replace(",\n", ", B\n")
    assert labels_by_row(filled) == ([1, -1, 1, 1, 1], 4)
    assert labels_by_row(filled + filled) == ([1, -1, 1, 1, 1], 4)


def test_a_text_that_a_spreadsheet_cut_is_found_by_its_row():
    assert labels_by_row(f"Label;Row;Text\na;3;{TEXTS[2][:300]}")[0] == [-1, -1, 0, -1, -1]


def test_two_labels_on_one_text_are_both_scored_and_neither_overrules(caplog):
    assert labels_by_row("text,label\ntwin,a\nTwin,b") == ([-1] * 5, 2)
    assert "two labels" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("row,text,label\n4,twin,", "no label yet"),
        ("row,text,label\n4,twin,c", "row 1 below the header: 'c' is not a class"),
        ("row,text,label\n4,stranger,a", "'stranger' is not in --data"),
        ("row,text,label\n4,,a", "has no text"),
        ("row,label\n4,a", "needs the columns"),
    ],
)
def test_a_bad_review_is_explained(content, message):
    with pytest.raises(InputError, match=message):
        labels_by_row(content)


@pytest.mark.parametrize("hits", [0, 1, 80, 100])
def test_the_interval_is_wilsons(hits):
    estimate = Review(np.arange(100), np.zeros(100, int)).estimate(np.arange(100) >= hits)
    low, high = binomtest(hits, 100).proportion_ci(method="wilson")
    assert estimate[:4] == pytest.approx((hits / 100, low, high, 100), rel=1e-12, abs=0)


def test_rows_that_were_not_drawn_are_pointed_out(caplog):
    texts = [f"text {number}" for number in range(1000)]
    bags = BagOfWords(texts)
    drawn = bags.text_of_row[[row[0] - 1 for row in review_table(texts, bags, None, 20, 0).rows]]
    warn_if_chosen(Review(drawn, np.zeros(20, int)), bags, 20, 0)
    assert not caplog.text
    warn_if_chosen(Review(np.arange(20), np.zeros(20, int)), bags, 20, 0)
    assert "picked at random" in caplog.text
