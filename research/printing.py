"""Text on its way to the terminal, where a user's control characters must do nothing."""

import re

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""All but the tab and the line feed, and the marks that reverse the direction of what follows."""


def printable(text: object) -> str:
    """The text with each control character spelt out, as `\\x1b`."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))
