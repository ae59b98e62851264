"""Keeping absl, through which Orbax and TFDS log, from setting up the user's logging."""

import logging
from functools import cache
from typing import Any


@cache
def leave_logging_alone() -> None:
    """absl calls `logging.basicConfig` at any message, even one that is not shown. Every later
    warning would get a prefix, and the user's own call of `basicConfig` would do nothing."""
    from absl import logging as absl
    from absl.logging import converter

    usual, logger = absl.log, absl.get_absl_logger()

    @absl.skip_log_prefix
    def log(level: int, *args: Any, **kwargs: Any) -> None:
        if logging.root.handlers or logger.isEnabledFor(logging.INFO):
            usual(level, *args, **kwargs)
        elif level <= absl.WARNING:  # its levels fall as they get graver
            logger.log(converter.absl_to_standard(level), *args, **kwargs)

    absl.log = log
