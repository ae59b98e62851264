"""The value of each action in a state (Mnih et al. 2015), with dueling heads (Wang et al. 2016)."""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from wordlab.research.models.dtypes import Dtype, upcast


class Scales(NamedTuple):
    """An environment's units. Inside the network, inputs and outputs are of about unit size."""

    centre: Float[Array, "features"]
    spread: Float[Array, "features"]
    value: Float[Array, ""]


class QNetwork(nn.Module):
    """A perceptron. LayerNorm bounds its values far from the data, where bootstrapping runs off."""

    actions: int
    hidden_size: int = 64
    layers: int = 2
    layer_norm: bool = True
    dueling: bool = False
    categories: int = 0
    """Where an observation is the number of a state, how many states there are."""
    dtype: Dtype = None

    @nn.compact
    def __call__(
        self, observations: Float[Array, "*batch features"], scales: Scales | None = None
    ) -> Float[Array, "*batch actions"]:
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
        for layer in range(self.layers):
            x = upcast(hidden(name=f"hidden_{layer}")(x))
            x = nn.relu(nn.standardize(x) if self.layer_norm else x)
        q = upcast(head(self.actions, name="actions")(x))
        if self.dueling:
            q = head(1, name="value")(x) + q - q.mean(axis=-1, keepdims=True)
        return q if scales is None else q * scales.value
