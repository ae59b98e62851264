"""What every text source yields."""

import hashlib
import json
from collections.abc import Iterable
from typing import Literal, NamedTuple

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "test": "test",
}


class Document(NamedTuple):
    text: str
    label: str = ""
    """Blank where it is unknown."""
    split: Split = "train"
    """A source without splits of its own is all `train`."""


def fingerprint(documents: Iterable[tuple[str, str, Split]]) -> str:
    sha = hashlib.sha256()
    for document in documents:
        sha.update(json.dumps(document).encode())
    return sha.hexdigest()
