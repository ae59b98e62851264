"""What a word's letters say of it, even if it was never seen: its shape, its start and its end.

A stored model depends on these rules, so a change to them needs a new run format.
"""

import itertools
import zlib
from functools import lru_cache

SPELLING_IDS = 8192
"""The cues are hashed into this many ids, of which 0 is left for a hidden cue."""
CUES = 3


def _kind(character: str) -> str:
    if character.isalpha():
        return "A" if character.isupper() else "a"
    return "0" if character.isdigit() else "."


@lru_cache(maxsize=1 << 16)
def spelling_ids(token: str) -> tuple[int, ...]:
    """`McDonald's` has the shape `AaAa.a`, the start `mcdon` and the end `d's`."""
    shape, letters = "".join(kind for kind, _ in itertools.groupby(token, _kind)), token.casefold()
    cues = (f"={shape[:6]}", f"<{letters[:5]}", f">{letters[-3:]}")
    return tuple(1 + zlib.crc32(cue.encode(errors="replace")) % (SPELLING_IDS - 1) for cue in cues)
