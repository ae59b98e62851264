"""Sentence vectors kept on disk, so that a corpus is encoded once."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float
from platformdirs import user_cache_path

from wordlab.research.files import replacing
from wordlab.research.tasks.pretrained.inference import Reader, warn_of_cuts

log = logging.getLogger(__name__)

_BLOCK = 1024
"""Texts in a file. An interrupted run loses at most this many."""


def _block(reader: Reader, texts: Sequence[str]) -> tuple[Float[np.ndarray, "texts size"], int]:
    name = hashlib.sha256(ascii((reader.bert.fingerprint, texts)).encode()).hexdigest()
    path: Path = user_cache_path("wordlab") / "vectors" / f"{name}.npz"
    try:
        with np.load(path, allow_pickle=False) as kept:
            return kept["vectors"], int(kept["cut"])
    except Exception:  # absent or damaged, which raises many kinds of error
        vectors, cut = reader.embed(texts)
    try:
        with replacing(path) as scratch:
            np.savez(scratch, vectors=vectors, cut=cut)
    except OSError as error:
        log.warning("Vectors cannot be cached in %s: %s.", path.parent, error.strerror)
    return vectors, cut


def cached_vectors(
    reader: Reader, texts: Sequence[str], on_progress: Callable[[int], None]
) -> Float[np.ndarray, "texts size"]:
    blocks = []
    for start in range(0, len(texts), _BLOCK):
        on_progress(start)
        blocks.append(_block(reader, texts[start : start + _BLOCK]))
    warn_of_cuts(
        sum(cut for _, cut in blocks),
        len(texts),
        reader.longest_embedded,
        remedy=" for the encoder",
    )
    return np.concatenate([vectors for vectors, _ in blocks])
