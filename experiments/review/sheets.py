"""What the page says after it has taken in a run's filled-in review.csv or review.xlsx."""

from collections.abc import Sequence
from pathlib import Path

from wordlab.experiments.review.answers import Answer, Names, label_cell

_LISTED = 5


def _row(answer: Answer) -> str:
    return f"row {answer.row:,}" if answer.row else f"“{answer.text[:40]}”"


def listed(items: Sequence[str]) -> str:
    more = len(items) - _LISTED
    return ", ".join(items[:_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def sheet_notice(
    path: Path, taken: Sequence[tuple[Answer, Names | None]], cleared: Sequence[Answer]
) -> str:
    """`taken` has each new answer, with the labels that its text had before. `cleared` has the
    answers whose labels the sheet no longer holds."""
    sentences = [f"{len(taken):,} label(s) were taken from {path}."] if taken else []
    replaced = [
        f"{_row(answer)} is now “{label_cell(answer.labels)}” and was “{label_cell(before)}”"
        for answer, before in taken
        if before is not None and set(before) != set(answer.labels)
    ]
    if replaced:
        sentences.append(f"They replace labels that differ: {listed(replaced)}.")
    if outside := [_row(answer) for answer, _ in taken if not answer.row]:
        sentences.append(f"These texts are not in the data, and label no row: {listed(outside)}.")
    if cleared:
        sentences.append(
            f"The label of {listed(list(map(_row, cleared)))} was cleared in {path}, but is kept"
            " here. To take a label back, remove it under All rows."
        )
    return " ".join(sentences)
