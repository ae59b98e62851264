"""Which cells of a labelling tool's export are the labels that a person gave."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace

from wordlab.research.data.datasets.labels import label_key
from wordlab.research.data.io.cells import cell_text, cell_value, fold
from wordlab.research.data.io.tables import Table
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

_PRODIGY_IDS = ("_input_hash", "_task_hash", "_view_id")
_STUDIO_OWN = (
    *("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"),
)
"""What Label Studio adds to a task's data and labels."""
_LIKE_LABELS = ("labels", "annotations", "choices")
_NUMBERS = re.compile(r"[-\d.,;\s\[\]]*")


def _cells(table: Table, name: str) -> list[str]:
    """Those of the first column with this name; none if there is no such column."""
    places = [index for index, column in enumerate(table.columns) if fold(column) == name]
    return [cell_text(row[places[0]]) for row in table.rows] if places else []


def _holds_lists(table: Table, name: str) -> bool:
    cells = set(_cells(table, name)) - {""}
    return bool(cells) and not any(isinstance(cell_value(cell), str) for cell in cells)


def is_from_prodigy(table: Table) -> bool:
    return table.has("answer") and any(map(table.has, _PRODIGY_IDS))


def _prodigy_answers(answers: Iterable[object]) -> list[str]:
    """These `answer` values, folded; all blank if they are not Prodigy's."""
    folded = [label_key(answer) if isinstance(answer, str) else "" for answer in answers]
    own = sum(answer in ("accept", "reject", "ignore") for answer in folded)
    return folded if 10 * own >= 9 * sum(map(bool, folded)) else [""] * len(folded)


def declined(answers: Iterable[object], source: object) -> list[bool]:
    """Which of these `answer` values are Prodigy's reject and ignore; none if they are not its."""
    counts = Counter(folded := _prodigy_answers(answers))
    if counts["reject"] or counts["ignore"]:
        log.warning(
            "%s: %d rejected and %d ignored answer(s) are not learnt. If `answer` is not Prodigy's,"
            " rename it.",
            *(source, counts["reject"], counts["ignore"]),
        )
    return [answer in ("reject", "ignore") for answer in folded]


def names_numbers_of(column: str, other: str) -> bool:
    """Whether `other` is called as the names of a column's numbers are: `label_text` to `label`."""
    stem = re.escape(re.sub("[ _]ids?$|s$", "", fold(column)))
    return bool(re.fullmatch(f"{stem}s?[ _]?(text|name|str|string)s?", fold(other)))


def label_part(table: Table, column: str) -> Table:
    """Only what the functions here read for this label column, in memory."""
    names = {fold(column), "answer", "accept", "cats", *_PRODIGY_IDS}
    if table.has("answer"):
        names |= {"text", "options"}
    if not (table.has(column) or table.has("accept") or table.has("cats")):
        table.index(column, "--label-column")
    columns = enumerate(table.columns)
    kept = [n for n, name in columns if fold(name) in names or names_numbers_of(column, name)]
    rows = [[cell_text(row[index]) for index in kept] for row in table.rows]
    return replace(table, columns=[table.columns[index] for index in kept], rows=rows)


def label_column(table: Table, column: str) -> str:
    """This column; but in place of `label`, Prodigy's `accept` or spaCy's `cats`."""
    if fold(column) != "label":
        return column
    if table.has("answer") and _holds_lists(table, "accept"):
        column = "accept"
    elif not table.has("label") and _holds_lists(table, "cats"):
        column = "cats"
    else:
        return column
    log.info("The labels of %s are read from %r.", table.source, column)
    return column


def label_texts(
    table: Table,
    column: str,
    flag: str,
    multi_label: bool = False,
    classes: Set[str] = frozenset(),
) -> list[str]:
    """A column's cells, blank where the file says that they do not hold.

    `flag` is how the user would name another column, if they can. `classes` has the keys of those
    that other files name.
    """
    texts = _numbered(table, column, flag)
    if fold(column) == "answer":
        from_prodigy = is_from_prodigy(table)
        return ["" if from_prodigy and text == "ignore" else text for text in texts]
    if not table.has("answer"):
        return texts
    if fold(column) == "accept" and table.has("options"):
        texts = list(map(_option_texts, texts, _cells(table, "options")))
    if fold(column) == "accept" and table.has("label"):  # choices, merged with yes-or-no tasks
        texts = [text or label for text, label in zip(texts, _cells(table, "label"), strict=True)]
    answers, asked = _prodigy_answers(_cells(table, "answer")), set(texts) - {""}
    if "reject" in answers and asked and all(isinstance(cell_value(x), str) for x in asked):
        every = {*map(label_key, asked), *classes}
        if flag and len(every) == 1:
            raise InputError(
                f"{table.source} has Prodigy's yes and no to one label, {min(asked)[:40]!r}. Make"
                f" them the classes with {flag} answer."
            )
        if multi_label and table.has("text") and all(answers):
            return _yes_and_no(table, texts, answers, len(every))
    unsure = declined(answers, table.source)
    return ["" if left_out else text for text, left_out in zip(texts, unsure, strict=True)]


def _numbered(table: Table, column: str, flag: str) -> list[str]:
    """A column's cells. Numbers stay the classes, with a word on where their names are."""
    texts = table.texts(column, flag)
    if not all(map(_NUMBERS.fullmatch, set(texts))) or not any(texts):
        return texts
    if names := table.class_names.get(fold(column)):
        blanked = ["" if label_key(text.strip("[]")) == "-1" else text for text in texts]
        shown = ", ".join(f"{n} is {name[:40]!r}" for n, name in enumerate(names[:12]))
        withheld = sum(a != b for a, b in zip(texts, blanked, strict=True))
        log.warning(
            "%s: the classes keep their numbers, where %s%s.%s",
            *(table.source, shown, ", and so on" * (len(names) > 12)),
            f" {withheld} row(s) with -1 count as unlabelled." if withheld else "",
        )
        texts = blanked
    if flag and (named := [name for name in table.columns if names_numbers_of(column, name)]):
        message = "%s: the classes are the numbers in %r. For names, choose %r with %s."
        log.warning(message, table.source, column, named[0], flag)
    return texts


def _option_texts(cell: str, options: str) -> str:
    """Prodigy's `accept`, with the text of each option whose id is only a number."""
    chosen, offered = cell_value(cell), cell_value(options)
    if not (isinstance(chosen, list) and isinstance(offered, list)):
        return cell
    texts = {str(x.get("id")): x.get("text") for x in offered if isinstance(x, dict)}
    return cell_text([(_NUMBERS.fullmatch(str(x)) and texts.get(str(x))) or x for x in chosen])


def _yes_and_no(table: Table, labels: list[str], answers: list[str], classes: int) -> list[str]:
    """Each row gets its text's accepted labels, or a lone `;` if every class was rejected."""
    texts = _cells(table, "text")
    votes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text, label, answer in zip(texts, labels, answers, strict=True):
        if label and answer in ("accept", "reject"):
            votes[text][label] += 1 if answer == "accept" else -1
    open_texts = {text for text, asked in votes.items() if len(asked) < classes}
    if open_texts:
        log.warning(
            "%s: %d text(s) lack Prodigy's yes or no to some label. That counts as a no if another"
            " label has a yes, and otherwise the text is unlabelled. Answer every label for each,"
            " or the labels and their estimated accuracy may be far off.",
            *(table.source, len(open_texts)),
        )
    cells = {
        text: ";".join(x for x in asked if asked[x] >= 0) or ";" * (text not in open_texts)
        for text, asked in votes.items()
    }
    return [cells.get(text, "") for text in texts]


def check_unlabelled(table: Table, text_columns: Sequence[str], has_others: bool) -> None:
    """Point to the labels of a table without `label`: by a warning, if the run `has_others`."""
    others = {*_STUDIO_OWN, *map(fold, text_columns)}
    from_studio = table.has("annotator") and any(_cells(table, "annotation_id"))
    names = [
        repr(name[:40])
        for name in table.columns
        if fold(name) not in others and (from_studio or fold(name) in _LIKE_LABELS)
    ]
    if not names:
        return
    remedy = f"If {' or '.join(names[:8])} holds the labels, name it with --label-column."
    if from_studio and not has_others:
        raise InputError(
            f"{table.source} is from Label Studio, and has no column 'label'. {remedy} To find"
            " groups instead, remove the column 'annotation_id'."
        )
    log.warning("%s has no column 'label'. %s", table.source, remedy)
