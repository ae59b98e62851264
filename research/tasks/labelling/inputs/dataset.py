"""All that a `classifier` run is given: the rows, and any labels, keywords and reviewed files."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Int

from wordlab.research.data.datasets.exports import check_unlabelled, label_column, names_numbers_of
from wordlab.research.data.datasets.label_cells import joined_by_text
from wordlab.research.data.datasets.labels import label_key, unify_labels
from wordlab.research.data.datasets.sources import TextSource, is_named
from wordlab.research.data.io.tables import Table, fold
from wordlab.research.data.text.boilerplate import NO_BOILERPLATE
from wordlab.research.data.text.copies import SplitVersion, copy_groups
from wordlab.research.data.text.spelling import plain
from wordlab.research.errors import InputError
from wordlab.research.files import user_path
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.footers import boilerplate_to_ignore
from wordlab.research.tasks.labelling.inputs.label_files import (
    ReviewedLabel,
    RowLabels,
    column_labels,
    read_labels,
)
from wordlab.research.tasks.labelling.inputs.review_files import LabelSearch, has_column
from wordlab.research.tasks.labelling.keywords.descriptions import Descriptions, spelling_of
from wordlab.research.tasks.labelling.keywords.matching import Keywords, Matches
from wordlab.research.tasks.labelling.learning.estimates import FEWEST_RANDOM
from wordlab.research.tasks.labelling.learning.methods import GivenLabels

log = logging.getLogger(__name__)

MOST_CLASSES = 1000
MOST_SCORES = 10**8
"""Texts times classes."""


@dataclass(frozen=True)
class Dataset:
    """`texts`, `labels` and `matches` have an entry for each distinct text of `bags`."""

    table: Table
    rows: list[str]
    """The text of each of the table's rows."""
    bags: BagOfWords
    """The words of those rows, and then of the reviewed texts that are not among them."""
    texts: list[str]
    """The distinct texts, as they were typed."""
    labels: GivenLabels
    assumed_random: bool
    """Whether it is only an assumption that `labels.random` were drawn at random."""
    truth: list[RowLabels]
    """Each row's true labels. They serve only for scoring."""
    in_test_split: Bool[np.ndarray, "rows"]
    """The rows of the source's own test split."""
    matches: Matches | None
    votes: Int[np.ndarray, "texts 2"]
    """How many rows gave each text the labels that stand, and how many gave it others. Both are 0
    where an answer overrules them."""
    split_version: SplitVersion = 3
    sorted_block: bool = False
    """Whether the labels are of one end of a sorted table, and so none counts as random."""
    descriptions: Descriptions | None = None
    """They are no texts of the dataset. With them, `matches` is None unless every class has
    keywords."""
    skipped: Sequence[int] = ()
    """The texts that were drawn at random, and passed over in a review."""

    @property
    def text_of_row(self) -> Int[np.ndarray, "rows"]:
        """Which text each of the table's rows holds; -1 for an empty one."""
        return self.bags.text_of_row[: len(self.rows)]

    @cached_property
    def copies(self) -> Int[np.ndarray, "texts"]:
        """How many of the table's rows hold each text."""
        return np.bincount(self.text_of_row[self.text_of_row >= 0], minlength=len(self.texts))

    @cached_property
    def copy_group(self) -> Int[np.ndarray, "texts"]:
        """Each text's group of near copies."""
        texts = self.texts if self.split_version > 2 else self.stripped_texts()
        return copy_groups(texts, self.split_version)

    def stripped_texts(self) -> list[str]:
        """`texts` without the boilerplate, for an encoder."""
        return list(map(self.bags.boilerplate.strip, self.texts))

    @cached_property
    def fully_labelled(self) -> bool:
        """Whether every text has a label, but for those of a test split."""
        texts = self.text_of_row[~self.in_test_split]
        return bool(self.labels.known[texts[texts >= 0]].all())

    @cached_property
    def fingerprint(self) -> str:
        classes, _, *arrays = self.labels
        keywords = self.matches and self.matches.keywords.lists()
        outside = [self.texts[text] for text in np.flatnonzero(self.copies == 0)]
        sha = hashlib.sha256(ascii((classes, keywords, outside)).encode())
        if self.descriptions:
            sha.update(ascii((self.descriptions.texts, self.descriptions.keywords)).encode())
        for array in arrays:
            sha.update(np.packbits(array).tobytes())
        for row in (self.table.columns, *self.table.rows):
            sha.update(ascii(row).encode())
        return sha.hexdigest()


def joined_texts(table: Table, columns: Sequence[str]) -> list[str]:
    """Each row's text: its cells in these columns, with a line break between them."""
    cells = zip(*(table.texts(column, "--text-column") for column in columns), strict=True)
    return ["\n".join(filter(str.strip, row)) for row in cells]


def read_dataset(
    source: TextSource,
    text_columns: Sequence[str],
    label_columns: Sequence[str] = ("label",),
    truth_columns: Sequence[str] = (),
    reviewed: Sequence[Path] = (),
    keywords: Keywords | None = None,
    multi_label: bool = False,
    strip_boilerplate: bool = True,
    descriptions: Descriptions | None = None,
) -> Dataset:
    """A column of true labels is never learnt from, and neither is a source's own test split."""
    table, in_test_split = _table(source, text_columns)
    rows = joined_texts(table, text_columns)
    column = text_columns[0] if len(text_columns) == 1 else "text"
    search = LabelSearch()
    if (version := source.version) > 1:
        if len(label_columns) == 1:
            label_columns, search = _label_search(table, column, label_columns[0], reviewed)
        label_columns = [label_column(table, name) for name in label_columns]
        truth_columns = [label_column(table, name) for name in truth_columns]
    truths = set(map(fold, truth_columns))
    if both := [
        name for name in text_columns if fold(name) in {*truths, *map(fold, label_columns)}
    ]:
        raise InputError(f"{both[0]!r} is named both as a text and as a label. Keep it as one.")
    given: list[RowLabels] = [None] * len(rows)
    named = tuple(label_columns) != ("label",)
    if (named or table.has("label")) and not truths & set(map(fold, label_columns)):
        given = column_labels(table, label_columns, multi_label, "--label-column", version)
        _warn_of_ids(given)
    elif not truths:
        check_unlabelled(table, text_columns, has_others=bool(reviewed or keywords or descriptions))
    multi_label |= any(cell is not None and len(cell) != 1 for cell in given)
    truth = [cell if test else None for cell, test in zip(given, in_test_split, strict=True)]
    given = [None if test else cell for cell, test in zip(given, in_test_split, strict=True)]
    if truth_columns:
        truth = column_labels(table, truth_columns, multi_label, "--truth-column", version)
    if descriptions:
        search = search._replace(spelt=spelling_of(descriptions.texts))
        spelt = {cell: cell and tuple(map(search.spelt, cell)) for cell in {*given, *truth}}
        given, truth = [spelt[cell] for cell in given], [spelt[cell] for cell in truth]
    if multi_label and version > 1:
        keys = list(map(plain, rows))
        given, truth = joined_by_text(keys, given), joined_by_text(keys, truth)
    names = {name for cell in given for name in cell or ()}
    names.update(_named_classes(keywords, descriptions))
    answers, skipped = list[ReviewedLabel](), set[str]()
    for path in reviewed:
        search = search._replace(multi_label=multi_label, classes=set(map(label_key, names)))
        found, passed = read_labels(path, rows, column, search, version)
        answers, skipped = answers + found, skipped | passed
        names.update(name for answer in answers for name in answer.labels)
    dataset = make_dataset(
        rows, given, multi_label, keywords, answers, strip_boilerplate, in_test_split, descriptions
    )
    if len(outside := np.flatnonzero(dataset.copies == 0)):
        log.warning(
            "%d reviewed text(s) are not in --data, such as %r. They teach the model, but label no"
            " row. If they were edited, restore them.",
            *(len(outside), dataset.texts[outside[0]][:60]),
        )
    texts = [text for row, text in zip(rows, dataset.text_of_row, strict=True) if row in skipped]
    return replace(dataset, table=table, truth=truth, skipped=texts)


def _label_search(
    table: Table, text_column: str, name: str, reviewed: Sequence[Path]
) -> tuple[list[str], LabelSearch]:
    """The table's column of labels, and the reviewed files': the named one may be theirs alone."""
    theirs = name != "label" and not table.has(name)
    theirs = theirs and any(has_column(path, text_column, name) for path in reviewed)
    columns = (name, "label") if theirs or names_numbers_of("label", name) else ("label", name)
    is_free = theirs or name == "label"
    return ["label" if theirs else name], LabelSearch(columns, "--label-column" * is_free)


def _warn_of_ids(given: Sequence[RowLabels]) -> None:
    rows = Counter(name for cell in given for name in cell or ())
    if (lone := sum(count == 1 for count in rows.values())) > max(20, rows.total() / 2):
        log.warning(
            "%s label differs: %d of the %d classes have one row. If these are ids or amounts,"
            " name another column with --label-column.",
            *("Every" if lone == len(rows) else "Nearly every", lone, len(rows)),
        )


def _table(source: TextSource, text_columns: Sequence[str]) -> tuple[Table, np.ndarray]:
    if not (is_named(source.name) or user_path(source.name).is_dir()):
        table = source.table(*text_columns[1:])
        return table, np.zeros(len(list(table.rows)), bool)
    in_test_split = np.array([document.split == "test" for document in source.documents()], bool)
    return source.table(), in_test_split & ~in_test_split.all()


def make_dataset(
    rows: list[str],
    given: Sequence[RowLabels],
    multi_label: bool = False,
    keywords: Keywords | None = None,
    answers: Sequence[ReviewedLabel] = (),
    strip_boilerplate: bool = True,
    in_test_split: Bool[np.ndarray, "rows"] | None = None,
    descriptions: Descriptions | None = None,
) -> Dataset:
    """`given` has each row's labels. An answer overrules them, and any earlier answer."""
    in_test_split = np.zeros(len(rows), bool) if in_test_split is None else in_test_split
    boilerplate = NO_BOILERPLATE
    if strip_boilerplate and 2 * sum(cell is not None for cell in given) < np.sum(~in_test_split):
        boilerplate = boilerplate_to_ignore(rows, keywords.classes_in if keywords else None)
    inside = set(rows)
    every = [*rows, *dict.fromkeys(answer.text for answer in answers if answer.text not in inside)]
    bags = BagOfWords(every, boilerplate=boilerplate)
    if not np.any(bags.text_of_row[: len(rows)] >= 0):
        raise InputError("Every text is empty. Check --text-column.")
    places = dict(zip(every, bags.text_of_row.tolist(), strict=True)) if answers else {}
    answered = [(places[answer.text], answer) for answer in answers if places[answer.text] >= 0]
    pairs = zip(bags.text_of_row, given, strict=False)
    labelled = [(text, cell) for text, cell in pairs if cell is not None]
    if empty := sum(text < 0 for text, _ in labelled):
        log.warning("%d labelled row(s) have no text, and teach nothing.", empty)
    labelled = [(text, cell) for text, cell in labelled if text >= 0]

    standing, votes = _by_majority(labelled, {text for text, _ in answered}, bags)
    standing |= {text: [answer.labels] for text, answer in answered}
    typed = [cell for _, cell in labelled] + [answer.labels for _, answer in answered]
    kept = {name for agreeing in standing.values() for cell in agreeing for name in cell}
    named = _named_classes(keywords, descriptions)
    lacking = "are not among the given classes" if descriptions else "no keywords"
    spelling = _spellings(typed, kept, named, lacking)
    cells = {text: {spelling[name] for name in agreeing[0]} for text, agreeing in standing.items()}
    random, maybe_random = np.zeros((2, len(bags.texts)), bool)
    whole = len(labelled) == np.sum((bags.text_of_row[: len(rows)] >= 0) & ~in_test_split)
    (random if whole else maybe_random)[[text for text, _ in labelled]] = True
    for text, answer in answered:
        random[text] |= answer.drawn == "random"
        maybe_random[text] |= answer.drawn == "unknown"
    assumed_random = bool(random.sum() < FEWEST_RANDOM and maybe_random.any())

    names = {name for cell in cells.values() for name in cell}
    classes = sorted(names | set(named), key=label_key)
    if descriptions and len(classes) < 2:
        raise InputError(
            f"The only class is {classes[0]!r}, and at least two are needed. List each by itself,"
            " or add `other` for the texts that fit none."
        )
    _check_classes(classes, len(bags.texts), multi_label, bool(cells))
    ids = {name: index for index, name in enumerate(classes)}
    targets, known = np.zeros((len(random), len(classes)), bool), np.zeros(len(random), bool)
    for text, cell in cells.items():
        known[text], targets[text, [ids[name] for name in cell]] = True, True
    return Dataset(
        Table("the texts", ["text"], [[row] for row in rows]),
        rows,
        bags,
        [every[row] for row in bags.first_row],
        GivenLabels(classes, multi_label, targets, known, random | (maybe_random & assumed_random)),
        assumed_random,
        [None] * len(rows),
        in_test_split,
        keywords.match(bags) if keywords else None,
        votes,
        descriptions=descriptions,
    )


def _named_classes(keywords: Keywords | None, descriptions: Descriptions | None) -> list[str]:
    return list(descriptions.texts) if descriptions else keywords.classes if keywords else []


def _spellings(
    cells: Sequence[tuple[str, ...]], kept: Set[str], classes: Sequence[str], lacking: str
) -> dict[str, str]:
    """The class that each label names: as `classes` spell it, or else as most labels do.

    A spelling that is not `kept`, since it is overruled everywhere, has no say.
    """
    typed = [name for cell in cells for name in cell if name in kept]
    named = {label_key(name): name for name in classes}
    unified = dict(zip(typed, unify_labels(typed), strict=True))
    spelling = {name: named.get(label_key(name), usual) for name, usual in unified.items()}
    if classes and (new := sorted(set(spelling.values()) - set(classes))):
        shown = ", ".join(repr(name[:40]) for name in new[:5])
        log.warning("%d class(es) have labels but %s: %s.", len(new), lacking, shown)
    return spelling


def _by_majority(
    labelled: Sequence[tuple[int, tuple[str, ...]]], answered: Set[int], bags: BagOfWords
) -> tuple[dict[int, list[tuple[str, ...]]], Int[np.ndarray, "texts 2"]]:
    """Each text's cells that stand: those with its commonest labels, and of those the first.

    Also gives `Dataset.votes`. The `answered` texts need none.
    """
    keys = {cell: frozenset(map(label_key, cell)) for cell in {cell for _, cell in labelled}}
    parties: defaultdict[int, dict[frozenset[str], list[tuple[str, ...]]]] = defaultdict(dict)
    for text, cell in labelled:
        parties[text].setdefault(keys[cell], []).append(cell)
    standing = {text: max(of_text.values(), key=len) for text, of_text in parties.items()}
    votes = np.zeros((len(bags.texts), 2), np.int32)
    for text in standing.keys() - answered:
        agreeing = len(standing[text])
        votes[text] = agreeing, sum(map(len, parties[text].values())) - agreeing
    if len(conflicting := np.flatnonzero(votes[:, 1])):
        log.warning(
            "%d text(s) have different labels in different rows, such as that of row %d. Each keeps"
            " its commonest label, or its first, which replaces the label of %d of their %d rows.",
            *(len(conflicting), bags.first_row[conflicting[0]] + 1),
            *(votes[:, 1].sum(), votes[conflicting].sum()),
        )
    return standing, votes


def require_few_scores(count: int, noun: str, classes: int) -> None:
    """Refuse so many rows or texts that their scores for all classes would not fit in memory."""
    if count * classes > MOST_SCORES:
        raise InputError(
            f"{count:,} {noun} of {classes} classes need more than the limit of {MOST_SCORES:,}"
            " scores. Train on a sample, and label the rest with --predict."
        )


def _check_classes(classes: Sequence[str], texts: int, multi_label: bool, labelled: bool) -> None:
    if labelled and len(classes) < 2 - multi_label:
        raise InputError(
            f"Every label is {classes[0]!r}, and at least two classes are needed. Label some texts"
            " of another class too."
            if classes
            else "No labelled row has any class. Check --label-column."
        )
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"The labels name {len(classes):,} classes; the limit is {MOST_CLASSES:,}. Check"
            " --label-column, and add --multi-label if a cell holds several."
            if labelled
            else f"There are {len(classes):,} classes; the limit is {MOST_CLASSES:,}. Merge some."
        )
    require_few_scores(texts, "texts", len(classes))
    if multi_label and (joined := [name for name in classes if ";" in name]):
        raise InputError(
            f"The class {joined[0]!r} holds a semicolon, which parts labels. Rename it."
        )
