"""Which cells of a labelling tool's export are the labels that a person gave."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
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


def _cells(table: Table, name: str) -> list[str]:
    """Those of the first column with this name; none if there is no such column."""
    places = [index for index, column in enumerate(table.columns) if fold(column) == name]
    return [cell_text(row[places[0]]) for row in table.rows] if places else []


def _holds_lists(table: Table, name: str) -> bool:
    cells = set(_cells(table, name)) - {""}
    return bool(cells) and not any(isinstance(cell_value(cell), str) for cell in cells)


def declined(answers: Iterable[object], source: object) -> list[bool]:
    """Which of these `answer` values are Prodigy's reject and ignore; none if they are not its."""
    folded = [label_key(answer) if isinstance(answer, str) else "" for answer in answers]
    counts = Counter(folded)
    if 10 * sum(counts[x] for x in ("accept", "reject", "ignore")) < 9 * (len(folded) - counts[""]):
        return [False] * len(folded)
    if counts["reject"] or counts["ignore"]:
        log.warning(
            "%s: %d rejected and %d ignored answer(s) are not learnt. If `answer` is not Prodigy's,"
            " rename it.",
            *(source, counts["reject"], counts["ignore"]),
        )
    return [answer in ("reject", "ignore") for answer in folded]


def label_part(table: Table, column: str) -> Table:
    """Only what the functions here read for this label column, in memory."""
    names = {fold(column), "answer", "accept", "cats", *_PRODIGY_IDS}
    if not (table.has(column) or table.has("accept") or table.has("cats")):
        table.index(column, "--label-column")
    kept = [index for index, name in enumerate(table.columns) if fold(name) in names]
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


def label_texts(table: Table, column: str, flag: str) -> list[str]:
    """A column's cells, blank where Prodigy's `answer` says that they do not hold.

    `flag` is how the user would name another column, if they can.
    """
    texts = table.texts(column, flag)
    if fold(column) == "answer":
        from_prodigy = any(map(table.has, _PRODIGY_IDS))
        return ["" if from_prodigy and text == "ignore" else text for text in texts]
    if not table.has("answer"):
        return texts
    if fold(column) == "accept" and table.has("label"):  # choices, merged with yes-or-no tasks
        texts = [text or label for text, label in zip(texts, _cells(table, "label"), strict=True)]
    unsure = declined(answers := _cells(table, "answer"), table.source)
    if flag and any(unsure) and "reject" in answers and len(asked := set(texts) - {""}) == 1:
        raise InputError(
            f"{table.source} has Prodigy's yes and no to one label, {min(asked)[:40]!r}. Make them"
            f" the classes with {flag} answer."
        )
    return ["" if left_out else text for text, left_out in zip(texts, unsure, strict=True)]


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
