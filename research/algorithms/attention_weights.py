"""The weights of attention that a module sows, as arrays with their tokens."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float

END_TOKEN = "</s>"
"""How the end of a text is shown among tokens."""


class AttentionWeights(NamedTuple):
    weights: Float[np.ndarray, "layers heads queries keys"]
    queries: list[str]
    """The token of each row."""
    keys: list[str]
    """The token of each column."""


def stack_layers(
    variables: Mapping[str, Any], pattern: str
) -> Float[Array, "batch layers heads queries keys"] | None:
    """The `intermediates` whose path has the pattern, from the first layer to the last."""
    sown = flatten_dict(variables.get("intermediates", {}), sep="/")
    paths = sorted((path for path in sown if re.search(pattern, path)), key=lambda x: (len(x), x))
    return jnp.stack([sown[path][0] for path in paths], axis=1) if paths else None
