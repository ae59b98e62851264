"""LSTM and GRU, from their formulas.

A cell's `project` multiplies the inputs of all steps at once, so that `step`, inside the scan,
is left with the one product that depends on the step before.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.nn import sigmoid, tanh
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from research.models.dropout import Dropout, Rate

Carry = tuple[Float[Array, "batch hidden"], ...]
"""A cell's state. Its output comes first."""


def _uniform_gates(key: PRNGKeyArray, hidden: int, gates: int) -> Float[Array, "hidden gates"]:
    """Not orthogonal: on two CPU cores, two batched QR factorisations can deadlock XLA's pool."""
    return jax.random.uniform(key, (hidden, gates * hidden), minval=-1, maxval=1) / hidden**0.5


class LSTMCell(nn.Module):
    """Hochreiter and Schmidhuber 1997, with a forget gate that starts open."""

    hidden: int

    def setup(self) -> None:
        forget_open = jnp.repeat(jnp.array([0.0, 1.0, 0.0, 0.0]), self.hidden)
        self.project = nn.Dense(4 * self.hidden, bias_init=lambda *_: forget_open)
        self.recurrent = self.param("recurrent", _uniform_gates, self.hidden, 4)

    def start(self, batch: int) -> Carry:
        return (jnp.zeros((batch, self.hidden)),) * 2

    def step(self, carry: Carry, projected: Float[Array, "batch gates"]) -> Carry:
        h, c = carry
        i, f, candidate, o = jnp.split(projected + h @ self.recurrent, 4, axis=-1)
        c = sigmoid(f) * c + sigmoid(i) * tanh(candidate)
        return sigmoid(o) * tanh(c), c


class GRUCell(nn.Module):
    """Cho 2014. The reset gate applies after the product with h, as in cuDNN, PyTorch and Flax."""

    hidden: int

    def setup(self) -> None:
        self.project = nn.Dense(3 * self.hidden)
        self.recurrent = self.param("recurrent", _uniform_gates, self.hidden, 3)
        self.candidate_bias = self.param("candidate_bias", nn.initializers.zeros, (self.hidden,))

    def start(self, batch: int) -> Carry:
        return (jnp.zeros((batch, self.hidden)),)

    def step(self, carry: Carry, projected: Float[Array, "batch gates"]) -> Carry:
        (h,) = carry
        x_reset, x_update, x_candidate = jnp.split(projected, 3, axis=-1)
        h_reset, h_update, h_candidate = jnp.split(h @ self.recurrent, 3, axis=-1)
        reset, update = sigmoid(x_reset + h_reset), sigmoid(x_update + h_update)
        candidate = tanh(x_candidate + reset * (h_candidate + self.candidate_bias))
        return ((1 - update) * candidate + update * h,)


CELLS: dict[str, type[LSTMCell] | type[GRUCell]] = {"lstm": LSTMCell, "gru": GRUCell}


def unroll(
    cell: LSTMCell | GRUCell,
    inputs: Float[Array, "batch time width"],
    real: Bool[Array, "batch time"],
    carry: Carry | None = None,
    reverse: bool = False,
) -> tuple[Float[Array, "batch time hidden"], Carry]:
    """Run a bound cell along time. At padding, the state passes through unchanged."""

    def step(before: Carry, now: Sequence[Array]) -> tuple[Carry, Array]:
        projected, is_real = now
        after = cell.step(before, projected)
        after = jax.tree.map(lambda new, old: jnp.where(is_real[:, None], new, old), after, before)
        return after, after[0]

    projected = cell.project(inputs.swapaxes(0, 1))
    carry = carry or cell.start(len(inputs))
    carry, outputs = jax.lax.scan(step, carry, (projected, real.T), reverse=reverse)
    return outputs.swapaxes(0, 1), carry


class Recurrent(nn.Module):
    """Stacked layers of a cell. A bidirectional layer concatenates its two directions."""

    cell: str
    hidden: int
    layers: int = 1
    bidirectional: bool = True

    @nn.compact
    def __call__(
        self,
        inputs: Float[Array, "batch time width"],
        real: Bool[Array, "batch time"],
        dropout: Rate = None,
    ) -> Float[Array, "batch time features"]:
        directions = ("forward", "backward") if self.bidirectional else ("forward",)
        for layer in range(self.layers):
            if layer:
                inputs = Dropout(shared_axes=(1,))(inputs, dropout)
            outputs = []
            for direction in directions:
                cell = CELLS[self.cell](self.hidden, name=f"{direction}_{layer}")
                outputs.append(unroll(cell, inputs, real, reverse=direction == "backward")[0])
            inputs = jnp.concatenate(outputs, axis=-1)
        return inputs
