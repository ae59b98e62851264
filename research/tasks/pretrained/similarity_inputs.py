"""The pairs that a sentence encoder is tuned on: with scores, or matching pairs alone."""

import logging
import re
from dataclasses import replace

import numpy as np

from wordlab.research.data.datasets.documents import SPLITS, Document, fingerprint
from wordlab.research.data.datasets.sources import is_named
from wordlab.research.data.datasets.splits import Examples, Labelled
from wordlab.research.data.io.tables import fold, stream_table
from wordlab.research.errors import InputError
from wordlab.research.files import user_path
from wordlab.research.tasks.pretrained.config import EncoderConfig
from wordlab.research.tasks.pretrained.pairs import columns, pair_documents, split_unlabelled
from wordlab.research.tasks.pretrained.scores import is_word, split_scored

log = logging.getLogger(__name__)

_LIKE_SCORES = re.compile("score|similar|related|relevan|label|duplicate|rating")
_ALONE = 'If every pair is a match, give --label-column "".'


def read_compared(config: EncoderConfig) -> tuple[list[Document], Labelled]:
    """All the rows, and their splits."""
    source = config.source()
    named = config.label_column not in ("", EncoderConfig.label_column)
    labelled = named or (bool(config.label_column) and source.has_labels())
    documents = list(pair_documents(source, config.pair_column, labelled))
    if named or (config.label_column and any(document.label for document in documents)):
        _require_scores({document.label for document in documents} - {""})
        data = split_scored(documents, config, reads_unlabelled=False)
    else:
        _require_alone(config)
        data = _split_alone([document._replace(label="") for document in documents], config)
    train, validation, test = (_with_both(getattr(data, split), split) for split in SPLITS)
    return documents, replace(data, train=train, validation=validation, test=test)


def _require_scores(labels: set[str]) -> None:
    if len(labels) == 1:
        raise InputError(f"Every label is {min(labels)[:40]!r}, so none is higher. {_ALONE}")
    if 2 * len(words := sorted(filter(is_word, labels))) > len(labels):
        raise InputError(
            f"The labels are words, such as {words[0][:40]!r}. Replace each with a number, higher"
            " for texts that are more alike: 1 for a match or an entailment, 0 for a contradiction."
            " Or keep only the matching pairs, and remove the column. To learn the words as"
            " classes, leave out --objective."
        )


def _require_alone(config: EncoderConfig) -> None:
    if config.accumulate > 1:
        raise InputError(
            "Without scores, each pair is told from all the others in its batch, so a batch cannot"
            " be taken in parts. Leave out --accumulate; to save memory, lower --batch-size."
        )
    if config.batch_size < 2:
        raise InputError("Without scores, a pair is told from others. Raise --batch-size.")
    if not config.label_column or is_named(config.data):
        return
    names = config.text_column, config.pair_column or ""
    header = stream_table(user_path(config.data), names, config.encoding, config.sheet).columns
    others = [name for name in header if name and fold(name) not in map(fold, names)]
    remedy = "holds scores, name it with --label-column."
    if likely := [name for name in others if _LIKE_SCORES.search(fold(name))]:
        raise InputError(
            f"{config.data} has no scores in 'label'. If {likely[0]!r} {remedy} {_ALONE}"
        )
    if others:
        shown = " or ".join(repr(name[:40]) for name in others[:5])
        log.warning("Every pair is taken as a match. If %s %s", shown, remedy)


def _split_alone(documents: list[Document], config: EncoderConfig) -> Labelled:
    rows = [document for document in documents if document.text.strip()]
    if len(rows) < len(documents):
        log.warning("%d row(s) without a text were left out.", len(documents) - len(rows))
    drawn = split_unlabelled(rows, config, paired=True)
    train, validation, test = (
        Examples([row.text for row in drawn if row.split == split], np.zeros(0)) for split in SPLITS
    )
    return Labelled([], train, validation, test, fingerprint(rows))


def _with_both(part: Examples, split: str) -> Examples:
    sides = columns(part.texts, paired=True)
    kept = [row for row, pair in enumerate(zip(*sides, strict=True)) if all(map(str.strip, pair))]
    if len(kept) < len(part.texts):
        log.warning(
            "%d %s pair(s) with an empty side were left out.", len(part.texts) - len(kept), split
        )
    scored = len(part.labels) > 0
    if len(set(part.labels[kept]) if scored else {sides[1][row] for row in kept}) < 2:
        raise InputError(
            f"The {split} pairs need different {'scores' if scored else 'second texts'}."
            " Add pairs, or check --pair-column and --label-column."
        )
    return Examples([part.texts[row] for row in kept], part.labels[kept] if scored else part.labels)
