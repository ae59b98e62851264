"""LSTM and GRU, from their formulas.

A cell's `project` multiplies the inputs of all steps at once, so that `step`, inside the scan,
is left with the one product that depends on the step before.
"""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.nn import sigmoid, tanh
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from wordlab.research.models.dropout import Dropout, Rate

Carry = tuple[Float[Array, "batch hidden"], ...]
"""A cell's state. Its output comes first."""


def _uniform_gates(key: PRNGKeyArray, hidden: int, gates: int) -> Float[Array, "hidden gates"]:
    """Not orthogonal: on two CPU cores, two batched QR factorisations can deadlock XLA's pool."""
    return jax.random.uniform(key, (hidden, gates * hidden), minval=-1, maxval=1) / hidden**0.5


def _gated(gates: Float[Array, "batch gates"], before: Carry) -> Carry:
    i, f, candidate, o = jnp.split(gates, 4, axis=-1)
    c = sigmoid(f) * before[1] + sigmoid(i) * tanh(candidate)
    return sigmoid(o) * tanh(c), c


def _where(real: Bool[Array, "batch"], after: Carry, before: Carry) -> Carry:
    """At padding, the state passes through unchanged."""
    return jax.tree.map(lambda new, old: jnp.where(real[:, None], new, old), after, before)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _lstm_scan(
    reverse: bool,
    recurrent: Float[Array, "hidden gates"],
    carry: Carry,
    projected: Float[Array, "time batch gates"],
    real: Bool[Array, "time batch"],
) -> tuple[Carry, Float[Array, "time batch hidden"]]:
    """Differentiating a scan would add a thin product to the weights' gradient at every step.
    The rule below makes one product of them all."""
    return _lstm_forward(reverse, recurrent, carry, projected, real)[0]


def _lstm_forward(
    reverse: bool, recurrent: Array, carry: Carry, projected: Array, real: Array
) -> tuple[tuple[Carry, Array], tuple]:
    def step(before: Carry, now: Sequence[Array]) -> tuple[Carry, tuple]:
        gates = now[0] + before[0] @ recurrent
        after = _where(now[1], _gated(gates, before), before)
        return after, (after[0], gates, before)

    carry, (outputs, *kept) = jax.lax.scan(step, carry, (projected, real), reverse=reverse)
    return (carry, outputs), (recurrent, real, *kept)


def _lstm_backward(reverse: bool, kept: tuple, gradients: tuple[Carry, Array]) -> tuple:
    (recurrent, real, gates, before), (d_carry, d_outputs) = kept, gradients
    transposed = recurrent.T

    def step(d_after: Carry, now: tuple) -> tuple[Carry, Array]:
        d_output, is_real, *inputs = now
        pull = jax.vjp(lambda gates, old: _where(is_real, _gated(gates, old), old), *inputs)[1]
        d_gates, (d_h, d_c) = pull((d_after[0] + d_output, d_after[1]))
        return (d_h + d_gates @ transposed, d_c), d_gates

    steps = d_outputs, real, gates, before
    d_carry, d_gates = jax.lax.scan(step, d_carry, steps, reverse=not reverse)
    return jnp.einsum("tbh,tbg->hg", before[0], d_gates), d_carry, d_gates, None


_lstm_scan.defvjp(_lstm_forward, _lstm_backward)


class LSTMCell(nn.Module):
    """Hochreiter and Schmidhuber 1997, with a forget gate that starts open."""

    hidden: int

    def setup(self) -> None:
        forget_open = jnp.repeat(jnp.array([0.0, 1.0, 0.0, 0.0]), self.hidden)
        self.project = nn.Dense(4 * self.hidden, bias_init=lambda *_: forget_open)
        self.recurrent = self.param("recurrent", _uniform_gates, self.hidden, 4)
        self.drop = Dropout(batched=False)

    def start(self, batch: int) -> Carry:
        return (jnp.zeros((batch, self.hidden)),) * 2

    def step(self, carry: Carry, projected: Float[Array, "batch gates"]) -> Carry:
        return _gated(projected + carry[0] @ self.recurrent, carry)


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
    drop_connect: Rate = None,
) -> tuple[Float[Array, "batch time hidden"], Carry]:
    """Run a bound cell along time. An LSTM may drop recurrent weights, the same at every step."""

    def step(before: Carry, now: Sequence[Array]) -> tuple[Carry, Array]:
        after = _where(now[1], cell.step(before, now[0]), before)
        return after, after[0]

    projected = cell.project(inputs.swapaxes(0, 1))
    carry = carry or cell.start(len(inputs))
    if isinstance(cell, LSTMCell):
        recurrent = cell.drop(cell.recurrent, drop_connect)
        carry, outputs = _lstm_scan(reverse, recurrent, carry, projected, real.T)
    else:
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
