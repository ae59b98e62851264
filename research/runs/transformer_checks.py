"""The checks of a Transformer's settings that several experiments share."""

import logging

from wordlab.research.errors import InputError
from wordlab.research.models.positions import PositionName

log = logging.getLogger(__name__)


def warn_of_unused_positions(model: str, positions: PositionName) -> None:
    if model != "transformer" and positions != "sinusoidal":
        log.warning("--positions %s changes nothing without --model transformer.", positions)


def require_heads(
    width: int, heads: int, positions: PositionName, flag: str = "--width", heads_flag: str = ""
) -> None:
    """The heads share the width, and rotary positions turn a head's features in pairs."""
    if width % heads:
        raise InputError(
            f"The Transformer's {heads} heads must divide {flag}, which is {width}. Make it a"
            f" multiple of {heads_flag or heads}."
        )
    if positions == "rotary" and width % (2 * heads):
        raise InputError(
            f"With --positions rotary each of the {heads} heads needs an even size. Make {flag} a"
            f" multiple of {2 * heads}."
        )
