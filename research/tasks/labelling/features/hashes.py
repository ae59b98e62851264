"""The hashes by which a run, and the review page, recognise a text."""

import hashlib
from collections.abc import Iterable

from wordlab.research.data.text.spelling import plain


def digests(texts: Iterable[str]) -> list[str]:
    """Short hashes, by which a run recognises a text without storing it."""
    encoded = (text.encode(errors="surrogatepass") for text in texts)
    return [hashlib.blake2b(text, digest_size=8).hexdigest() for text in encoded]


def storable(text: str) -> str:
    """With `?` for half of a surrogate pair, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def text_id(text: str) -> str:
    """A text's id in the review page's files. It is the same in every run."""
    return hashlib.blake2b(storable(plain(text)).encode(), digest_size=10).hexdigest()
