"""The ways to tell a Transformer where its tokens are."""

from dataclasses import KW_ONLY
from typing import Literal

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from wordlab.research.models.dtypes import Dtype, cast
from wordlab.research.models.masks import PaddingMask, require_shape

PositionIds = Int[Array, "*#batch time"]
Sequences = Float[Array, "*batch time width"]
Heads = Float[Array, "*batch heads time size"]


def ids_of(inputs: Sequences, position_ids: PositionIds | None) -> PositionIds:
    """The given ids, for each row or for all rows alike. By default they count from 0."""
    if position_ids is None:
        return jnp.arange(inputs.shape[-2])
    shape = inputs.shape[-2:-1] if jnp.ndim(position_ids) == 1 else inputs.shape[:-1]
    return require_shape(position_ids, shape, "position_ids")


def counted_ids(
    mask: PaddingMask, segment_ids: Int[Array, "*batch time"] | None = None
) -> PositionIds:
    """Ids that count the tokens and skip the padding, from 0 in each run of equal segment ids."""
    count = jnp.cumsum(mask, axis=-1)
    if segment_ids is not None:
        begins = segment_ids != jnp.roll(segment_ids, 1, axis=-1)
        count -= jax.lax.cummax(jnp.where(begins, count - mask, 0), axis=mask.ndim - 1)
    return jnp.maximum(count - 1, 0)


def sinusoids(ids: PositionIds, width: int) -> Float[Array, "*#batch time width"]:
    """sin(p / 10000^(2i/d)) at index 2i, and its cosine at 2i + 1."""
    index = jnp.arange(width)
    angles = ids[..., None] / 10_000 ** (index // 2 * 2 / width)
    return jnp.where(index % 2, jnp.cos(angles), jnp.sin(angles))


class PositionScheme(nn.Module):
    """No positions at all. A scheme overrides one or more of the three methods.

    Attributes:
        dtype: The type of what a call gives; by default that of the inputs.
    """

    _: KW_ONLY
    dtype: Dtype = None

    def __call__(self, inputs: Sequences, position_ids: PositionIds) -> Sequences:
        """Changes the inputs, once, before the first block."""
        return cast(inputs, self.dtype)

    def rotate(self, heads: Heads, position_ids: PositionIds) -> Heads:
        """Changes the queries, and the keys, of every self-attention."""
        return heads

    def bias(
        self, query_ids: PositionIds, key_ids: PositionIds, heads: int
    ) -> Float[Array, "*#batch #heads queries keys"] | None:
        """Is added to the scores of every self-attention."""
        return None


class Sinusoidal(PositionScheme):
    """Adds waves of many lengths to the inputs (Vaswani 2017).

    Attributes:
        dtype: The type of what a call gives; by default that of the inputs.
    """

    def __call__(self, inputs: Sequences, position_ids: PositionIds) -> Sequences:
        return cast(inputs + sinusoids(position_ids, inputs.shape[-1]), self.dtype)


class Rotary(PositionScheme):
    """Turns queries and keys, so that a score depends on their distance (Su 2021).

    Feature i pairs with feature i + size/2, and at position p turns by p / base^(2i/size).

    Attributes:
        base: The higher it is, the more slowly the later pairs turn.
        dtype: The type of what a call gives; by default that of the inputs.
    """

    base: float = 10_000.0

    def rotate(self, heads: Heads, position_ids: PositionIds) -> Heads:
        half, odd = divmod(heads.shape[-1], 2)
        if odd:
            raise ValueError(
                f"Rotary positions turn pairs of features, and a head has {heads.shape[-1]}."
                " Make the width a multiple of twice the number of heads."
            )
        angles = self.angles(position_ids[..., None, :, None], 2 * half)
        cos, sin, x, y = jnp.cos(angles), jnp.sin(angles), heads[..., :half], heads[..., half:]
        return jnp.concatenate([x * cos - y * sin, x * sin + y * cos], axis=-1).astype(heads.dtype)

    def angles(self, positions: Int[Array, "*batch 1"], size: int) -> Float[Array, "*batch size/2"]:
        return positions / self.periods(size)

    def periods(self, size: int) -> Float[Array, "size/2"]:
        """For each pair of a head's features, the positions over which it turns by one radian."""
        return self.base ** (jnp.arange(size // 2) / (size // 2))


class LearnedPositions(PositionScheme):
    """Adds a trained vector for each position, as in GPT-2. A position past the table gives NaN.

    Attributes:
        max_length: How many positions there are.
        dtype: The type of what a call gives; by default that of the inputs.
    """

    max_length: int

    @nn.compact
    def __call__(self, inputs: Sequences, position_ids: PositionIds) -> Sequences:
        shape = self.max_length, inputs.shape[-1]
        table = self.param("embedding", nn.initializers.normal(0.02), shape)
        return cast(inputs + jnp.take(table, position_ids, axis=0), self.dtype)


class ALiBi(PositionScheme):
    """Lowers a score by the distance of its key, at another slope in each head (Press 2022).

    The slopes of n heads are 2^(-8i/n). Heads beyond a power of two take every other slope of the
    next power. In an encoder, later keys count as earlier ones do.

    Attributes:
        dtype: The type of what a call gives; by default that of the inputs.
    """

    def bias(
        self, query_ids: PositionIds, key_ids: PositionIds, heads: int
    ) -> Float[Array, "*#batch heads queries keys"]:
        n = 2 ** (heads.bit_length() - 1)
        steps = jnp.concatenate([jnp.arange(n) + 1, jnp.arange(heads - n) + 0.5])
        distance = abs(query_ids[..., None, :, None] - key_ids[..., None, None, :])
        return -(2 ** (-8 * steps / n))[:, None, None] * distance


PositionName = Literal["sinusoidal", "rotary"]
Positions = PositionScheme | PositionName | None

_SCHEMES = {"sinusoidal": Sinusoidal(), "rotary": Rotary(), None: PositionScheme()}


def position_scheme(positions: Positions) -> PositionScheme:
    if isinstance(positions, PositionScheme):
        return positions
    if positions not in _SCHEMES:
        raise ValueError(
            f"positions cannot be {positions!r}. Give 'sinusoidal', 'rotary', None, or an instance"
            " of a PositionScheme."
        )
    return _SCHEMES[positions]
