"""The value of each action in a state (Mnih et al. 2015), with dueling heads (Wang et al. 2016)."""

import itertools
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from wordlab.research.models.dtypes import Dtype, upcast
from wordlab.research.models.linear import Dense

Images = Float[Array, "*batch height width channels"]

_LARGEST_SIDE = 16


class Scales(NamedTuple):
    """An environment's units. Inside the network, inputs and outputs are of about unit size."""

    centre: Float[Array, "features"]
    spread: Float[Array, "features"]
    value: Float[Array, ""]


class QNetwork(nn.Module):
    """The value of each action (Mnih 2015): a perceptron, after a convolution if it has `filters`.

    Attributes:
        actions: How many actions there are.
        hidden_size: The units of a hidden layer.
        layers: How many hidden layers there are.
        layer_norm: Whether each is normalised. That bounds the values far from the data, where
            bootstrapping runs off.
        dueling: Whether the head adds a state's value to each action's advantage (Wang 2016).
        categories: Where an observation is the number of a state, how many states there are.
        dtype: The type of the computation; by default that of the inputs and the weights.
        filters: Of a 3 × 3 convolution. With any, an observation is [height, width, channels].
    """

    actions: int
    hidden_size: int = 64
    layers: int = 2
    layer_norm: bool = True
    dueling: bool = False
    categories: int = 0
    dtype: Dtype = None
    filters: int = 0

    @nn.compact
    def __call__(
        self, observations: Float[Array, "*batch features"] | Images, scales: Scales | None = None
    ) -> Float[Array, "*batch actions"]:
        """The Q-values.

        Args:
            observations: Vectors, images, or the numbers of states.
            scales: The environment's units. Without them, observations should be of about unit
                size.
        """
        if self.categories:
            x = nn.one_hot(observations[..., 0].astype(jnp.int32), self.categories)
        elif scales is None:
            x = observations
        else:
            x = (observations - scales.centre) / scales.spread
        # With no bias, LayerNorm would see only an observation's direction, and not its size.
        dense = partial(nn.Dense, dtype=self.dtype)
        hidden = partial(dense, self.hidden_size, bias_init=nn.initializers.normal(0.3))
        head = partial(dense, kernel_init=nn.initializers.normal(0.01))
        if self.filters:
            x = self._convolve(x)
        for layer in range(self.layers):
            x = upcast(hidden(name=f"hidden_{layer}")(x))
            x = nn.relu(nn.standardize(x) if self.layer_norm else x)
        q = upcast(head(self.actions, name="actions")(x))
        if self.dueling:
            q = head(1, name="value")(x) + q - q.mean(axis=-1, keepdims=True)
        return q if scales is None else q * scales.value

    def _convolve(self, x: Images) -> Float[Array, "*batch features"]:
        """Layers with a stride of 2 shrink a large image, and one with a stride of 1 follows."""
        for layer in itertools.count():
            stride = 2 if min(x.shape[-3:-1]) > _LARGEST_SIDE else 1
            dense = Dense(
                self.filters, kernel_init=nn.initializers.he_normal(), dtype=self.dtype,
                bias_init=nn.initializers.normal(0.1), name=f"convolution_{layer}",
            )  # fmt: skip
            x = upcast(dense(patches(x, stride)))
            flat = jax.lax.collapse(x, x.ndim - 3)  # one norm for the whole map
            flat = nn.relu(nn.standardize(flat) if self.layer_norm else flat)
            if stride == 1:
                break
            x = flat.reshape(x.shape)
        return flat


def patches(x: Images, stride: int) -> Images:
    """Each 3 x 3 window as channels. On a CPU, a product with these is the fastest convolution."""
    height, width = x.shape[-3] - 2, x.shape[-2] - 2
    shifts = itertools.product(range(3), repeat=2)
    return jnp.concatenate(
        [x[..., i : i + height : stride, j : j + width : stride, :] for i, j in shifts], axis=-1
    )
