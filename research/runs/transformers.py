"""The check of a Transformer's settings that several experiments share."""

from wordlab.research.errors import InputError
from wordlab.research.models.positions import PositionName


def require_heads(width: int, heads: int, positions: PositionName, flag: str = "--width") -> None:
    """The heads share the width, and rotary positions turn a head's features in pairs."""
    if width % heads:
        raise InputError(f"The Transformer's {heads} heads must divide {flag}, which is {width}.")
    if positions == "rotary" and width % (2 * heads):
        raise InputError(
            f"With --positions rotary each of the {heads} heads needs an even size. Make {flag} a"
            f" multiple of {2 * heads}."
        )
