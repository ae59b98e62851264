"""A made-up model, whose errors do not depend on the labels, makes many draws quick."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from wordlab.research.data.io.tables import Table
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.inputs.dataset import make_dataset
from wordlab.research.tasks.labelling.learning.methods import GivenLabels
from wordlab.research.tasks.labelling.learning.validation import Validation
from wordlab.research.tasks.labelling.model.classifier import Predictions
from wordlab.research.tasks.labelling.shares.census import take_census
from wordlab.research.tasks.labelling.shares.estimation import estimate_shares
from wordlab.research.tasks.labelling.shares.table import shares_table

SIZE, DRAWS = 1000, 20
RNG = np.random.default_rng(0)
TRUE = RNG.choice(4, SIZE, p=[0.5, 0.3, 0.19, 0.01])
HARD = np.arange(SIZE) % 4 == 0
GUESS = np.where(RNG.random(SIZE) < np.where(HARD, 0.5, 0.03), 0, TRUE)
TRUTH, GUESSED = np.eye(4, dtype=bool)[[TRUE, GUESS]]
ONCE = tuple(range(SIZE))
MISTAKEN = np.flatnonzero(TRUE != GUESS)
REPEATED = (
    *ONCE,
    *np.repeat([MISTAKEN[0], 1, 2], 150),
    *np.repeat(np.flatnonzero(TRUE == 2)[:40], 8),
)


@cache
def table(rows):
    return make_dataset([f"{text:04}" for text in rows], [None] * len(rows))


def census(random, chosen=(), rows=ONCE, assumed=False, groups=ONCE, skipped=(), unaided=None):
    drawn, known = (np.isin(ONCE, texts) for texts in (random, [*random, *chosen]))
    labels = GivenLabels(list("abcd"), False, TRUTH & known[:, None], known, drawn)
    dataset = replace(table(rows), labels=labels, assumed_random=assumed, skipped=skipped)
    vars(dataset)["copy_group"] = np.array(groups)
    output, held = np.where(known[:, None], TRUTH, GUESSED), np.flatnonzero(known)
    predictions = Predictions(labels.classes, output, output, np.ones(SIZE), [], known & False)
    validation = Validation(held, known[held], GUESSED[held], *[held] * 6)
    return take_census(dataset, predictions, validation, (), unaided)


def sample(seed, size, among=ONCE):
    return np.random.default_rng(seed).choice(among, size, replace=False)


def test_it_is_ppi_with_the_best_weight_and_narrower_than_the_labels_alone():
    drawn = sample(0, 300)
    shares, rest = estimate_shares(census(drawn)), np.setdiff1d(ONCE, drawn)
    for c in range(3):
        fit = stats.linregress(GUESSED[drawn, c] * 1.0, TRUTH[drawn, c] * 1.0)
        total = TRUTH[drawn, c].sum() + np.sum(fit.intercept + fit.slope * GUESSED[rest, c])
        assert shares.share[0, c] == pytest.approx(total / SIZE, abs=0.002)
        low, high = stats.binomtest(TRUTH[drawn, c].sum(), 300).proportion_ci(method="wilson")
        assert shares.high[0, c] - shares.low[0, c] < 0.65 * (high - low)


def chosen_after(seed):
    drawn = sample(seed, 200)
    return drawn, np.setdiff1d(MISTAKEN, drawn)


DESIGNS = {
    "few": (ONCE, lambda seed: [sample(seed, 60)]),
    "nearly all": (ONCE, lambda seed: [sample(seed, 990)]),
    "chosen after": (ONCE, chosen_after),
    "chosen before": (ONCE, lambda s: (sample(s, 200, np.setdiff1d(ONCE, MISTAKEN)), MISTAKEN)),
    "by row": (REPEATED, lambda seed: [sample(seed, 200, REPEATED)]),
    "by text": ((*ONCE, *np.repeat(np.flatnonzero(HARD), 4)), lambda seed: [sample(seed, 200)]),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_the_intervals_hold_in_all_rows_and_in_a_group_where_the_model_errs_more(design):
    (rows, labelled), held = DESIGNS[design], []
    truth, hard = TRUTH[list(rows)], HARD[list(rows)]
    true = np.array([truth.mean(axis=0), truth[~hard].mean(axis=0), truth[hard].mean(axis=0)])
    for seed in range(DRAWS):
        taken = census(*labelled(seed), rows=rows)
        both = zip(estimate_shares(taken), estimate_shares(taken, hard.astype(int)), strict=True)
        _, _, share, low, high = map(np.concatenate, both)
        assert share.sum(axis=1) == pytest.approx(1)
        assert np.all((low >= 0) & (low <= share) & (share <= high) & (high <= 1))
        held.append((low <= true) & (true <= high))
    assert np.mean(held) >= 0.95
    assert np.mean(held, axis=0).min() >= 0.9


def test_near_copies_count_with_the_one_of_them_that_has_a_label():
    form = np.flatnonzero((TRUE == 1) & (GUESS == 1))
    drawn = [form[0], *sample(0, 150, np.setdiff1d(ONCE, form))]  # as the page draws
    shares = estimate_shares(census(drawn, groups=np.where(np.isin(ONCE, form), form[0], ONCE)))
    assert shares.share[0] == pytest.approx(TRUTH.mean(axis=0), abs=0.03)
    assert shares.low[0, 1] > len(form) / SIZE


def test_a_group_without_a_random_label_is_blank_unless_all_of_it_is_labelled():
    group = np.digitize(ONCE, [10, 20])
    shares = estimate_shares(census(sample(0, 100, ONCE[20:]), ONCE[:11]), group)
    assert shares.low[0].tolist() == shares.high[0].tolist() == TRUTH[:10].mean(axis=0).tolist()
    assert np.isnan(shares.share[1]).all()
    assert np.isfinite(shares.share[2]).all()


@pytest.mark.parametrize(
    ("random", "cause"),
    [
        (ONCE[:9], "fewer than 10"),
        (ONCE[:150], "rows 151 to 1,000 have few labels"),
        (ONCE[400:550], "rows 551 to 1,000 have few labels"),
        (np.concatenate([sample(c, 50, np.flatnonzero(c == TRUE)) for c in range(3)]), "differ"),
    ],
)
def test_labels_that_are_no_fair_sample_correct_nothing(random, cause):
    taken = census(random, assumed=True)
    assert np.isnan(estimate_shares(taken).share).all()
    assert cause in taken.notes[0]


def test_the_intervals_hold_whatever_the_skipped_rows_are():
    drawn, true = sample(0, 300), TRUTH.mean(axis=0)
    skipped = drawn[np.isin(drawn, MISTAKEN)]
    answered = np.setdiff1d(drawn, skipped)
    assert estimate_shares(census(answered)).low[0, 0] > true[0]
    shares = estimate_shares(taken := census(answered, skipped=skipped))
    assert np.all((shares.low < true) & (true < shares.high))
    assert np.all(shares.high - shares.low < 0.07 + len(skipped) / 300)
    assert f"{len(skipped)} random row(s) were skipped" in taken.notes[0]
    late, whole = census(answered, skipped, skipped=skipped), census(drawn)
    assert estimate_shares(late).low == pytest.approx(estimate_shares(whole).low)


def test_rows_that_are_added_after_the_draw_need_labels_of_their_own():
    new, drawn = (np.array(ONCE) >= 600).astype(int), sample(0, 300, ONCE[:600])
    taken = census(drawn)
    assert np.isnan(estimate_shares(taken).share).all()
    assert "added after the draw" in taken.notes[0]
    shares, true = estimate_shares(taken, new), TRUTH[:600].mean(axis=0)
    assert np.all((shares.low[0] <= true) & (true <= shares.high[0]))
    assert np.isnan(shares.share[1]).all()
    taken = census([*drawn, *ONCE[619::20]])
    assert taken.weight[600:].sum() / taken.weight.sum() == pytest.approx(0.4, abs=0.03)
    assert np.isfinite(estimate_shares(taken).share).all()


def test_labels_of_the_rows_that_the_names_were_unsure_of_correct_nothing():
    unaided = GUESSED * (np.random.default_rng(0).random(SIZE) + np.array(ONCE) % 2)[:, None]
    assert "harder" in census(sample(0, 80, ONCE[::2]), assumed=True, unaided=unaided).notes[0]
    fair = census(sample(0, 80), assumed=True, unaided=unaided)
    assert "on 80 labels, assumed to be random" in " ".join(fair.explanation())


def by(taken, cells, period=""):
    table = shares_table(taken, Table("rows", ["x"], [[cell] for cell in cells]), ["x" + period])
    return pd.DataFrame(table.rows, columns=["x", *table.columns[1:]]).groupby("x").first()


def test_groups_are_blank_if_labels_are_uneven_over_them_or_only_of_copies(caplog):
    odd = [str(row % 2) for row in ONCE]
    uneven = [*sample(0, 150, ONCE[::2]), *sample(0, 15, ONCE[1::2])]
    assert by(census(uneven, assumed=True), odd)["share"].isna().all()
    assert by(census(sample(0, 165), assumed=True), odd)["share"].notna().all()
    assert by(census(uneven), odd)["share"].notna().all()
    assert "not those of all rows" in caplog.text
    drawn = sample(0, 100, ONCE[5:])
    cells = ["few"] * 5 + ["many"] * (SIZE - 5) + ["few"]
    assert by(census(drawn, rows=(*ONCE, drawn[0])), cells)["share"].isna().tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("dates", "order"),
    [
        (("2026-02-01T23:30:00-05:00", "2026/1/13 00:10+02:00"), ""),
        (("01/02/2026", "13.1.26 09:00"), ""),
        (("2/1/26 3:05 PM", "01-13-2026"), ""),
        (("Sun Feb 01 10:00:00 +0000 2026", "13 Jan 2026"), ""),
        (("February 1st, 2026 at 3:05pm EST", "20260113"), ""),
        (("01/02/2026", "2026-01-12"), ":dmy"),
        (("02/01/2026", "01/12/2026"), ":mdy"),
    ],
)
def test_dates_are_read_as_people_write_them(dates, order):
    cells = [dates[0]] * 700 + [dates[1]] * 299 + [""]
    found = by(census(sample(0, 50)), cells, ":month" + order)["rows"]
    assert found.to_dict() == {"2026-02": 700, "2026-01": 299, "(blank)": 1}


@pytest.mark.parametrize(
    ("dates", "order", "cause"),
    [
        (("01/02/2026", "03/02/2026"), "", "fit two orders. Give --by x:month:dmy"),
        (("13/02/2026", "02/14/2026"), "", "mix two orders"),
        (("01/02/2026", "13/02/2026"), ":mdy", "row 2 has '13/02/2026'"),
        (("2026-01-01", "May 5"), "", "row 2 has 'May 5'"),
        (("2026", "46023"), "", "row 1 has '2026'"),
    ],
)
def test_dates_in_doubt_are_refused(dates, order, cause):
    with pytest.raises(InputError, match=cause):
        by(census(sample(0, 50)), dates * 500, ":month" + order)


def test_merged_classes_are_estimated_as_one():
    taken = census(sample(0, 200))
    apart, merged = estimate_shares(taken), estimate_shares(taken.renamed(list("xxyy")))
    assert merged.predicted[0] == pytest.approx(apart.predicted.reshape(2, 2).sum(axis=1))
    assert merged.low[0, 0] < np.mean(TRUE < 2) < merged.high[0, 0]


def test_rows_of_the_same_text_are_a_sample_where_their_labels_differ():
    """Each of 20 texts fills 50 rows, and tells nothing of their classes."""
    own = [("abcd"[c],) if row < 150 else None for row, c in enumerate(TRUE)]
    dataset = make_dataset([f"{row % 20:02}" for row in ONCE], own)
    labels, texts = dataset.labels, np.arange(20)
    predictions = Predictions(labels.classes, *[labels.targets] * 2, texts + 1, [], texts < 0)
    validation = Validation(texts, texts >= 0, labels.targets[::-1], *[texts] * 6)
    shares = estimate_shares(take_census(dataset, predictions, validation, own))
    true = TRUTH.mean(axis=0)[:3]
    assert np.all((shares.low[0, :3] < true) & (true < shares.high[0, :3]))
    assert shares.high[0, 0] - shares.low[0, 0] > 0.1
