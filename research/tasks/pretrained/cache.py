"""Sentence vectors kept on disk by their text, so that each text is encoded once.

An encoder has a folder, named by its fingerprint. Each file in it holds a block of vectors with
the digests of their texts, and is written whole and never changed, so runs can share the folder.
"""

import hashlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float
from platformdirs import user_cache_path

from wordlab.research.files import replacing
from wordlab.research.tasks.pretrained.inference import FOR_THE_ENCODER, Reader, warn_of_cuts

log = logging.getLogger(__name__)

_BLOCK = 1024
"""Texts in a file. An interrupted run loses at most this many."""

_Found = dict[str, tuple[Float[np.ndarray, "size"], bool]]
"""For a text's digest: its vector, and whether the text was cut."""


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()


def _read(path: Path, wanted: set[str]) -> _Found:
    try:
        with np.load(path, allow_pickle=False) as block:
            digests = block["digests"].astype(str).tolist()
            if not (rows := [row for row, digest in enumerate(digests) if digest in wanted]):
                return {}
            entries = zip(block["vectors"][rows], block["cut"][rows].tolist(), strict=True)
            return dict(zip((digests[row] for row in rows), entries, strict=True))
    except Exception:  # damaged, which raises many kinds of error
        return {}


def _is_cut(reader: Reader, text: str) -> bool:
    prompted = reader.bert.pooling.prompt() + text
    return reader.bert.pieces.encode([[prompted]], reader.longest_embedded)[1] > 0


def _folder_name(reader: Reader) -> str:
    """The fingerprint, with the settings of the vectors that it leaves out."""
    name, pooling = reader.bert.fingerprint[:32], reader.bert.pooling
    if not (pooling.prompt() or pooling.truncate_dim):
        return name
    settings = pooling.prompt(), pooling.include_prompt, pooling.truncate_dim
    return f"{name}-{_digest(ascii(settings))}"


def _encode(reader: Reader, texts: dict[str, str], folder: Path) -> _Found:
    vectors, cuts = reader.embed(list(texts.values()))
    cut = [cuts > 0 and _is_cut(reader, text) for text in texts.values()]
    try:
        with replacing(folder / f"{_digest(''.join(texts))}.npz") as scratch:
            np.savez(scratch, digests=np.array(list(texts), bytes), vectors=vectors, cut=cut)
    except OSError as error:
        log.warning("Vectors cannot be cached in %s: %s.", folder, error.strerror)
    return dict(zip(texts, zip(vectors, cut, strict=True), strict=True))


def cached_vectors(
    reader: Reader, texts: Sequence[str], on_progress: Callable[[int], None] = lambda done: None
) -> Float[np.ndarray, "texts size"]:
    """Each text's vector. Only the texts that this encoder has not met before are encoded."""
    folder = user_cache_path("wordlab") / "vectors" / _folder_name(reader)
    digests = list(map(_digest, texts))
    found: _Found = {}
    wanted = set(digests)
    for path in sorted(folder.glob("*.npz")):
        found |= (block := _read(path, wanted))
        wanted -= block.keys()
    missing = list({d: text for d, text in zip(digests, texts, strict=True) if d in wanted}.items())
    for start in range(0, len(missing), _BLOCK):
        on_progress(len(texts) - len(missing) + start)
        found |= _encode(reader, dict(missing[start : start + _BLOCK]), folder)
    cut = sum(found[digest][1] for digest in digests)
    warn_of_cuts(cut, len(texts), reader.longest_embedded, remedy=FOR_THE_ENCODER)
    return np.stack([found[digest][0] for digest in digests])
