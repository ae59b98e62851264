import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from wordlab.research.models.cells import CELLS, LSTMCell, unroll
from wordlab.research.models.recurrent import Recurrent

HIDDEN = 5
INPUTS = jax.random.normal(jax.random.key(0), (3, 6, 4))
LENGTHS = jnp.array([6, 4, 1])
REAL = jnp.arange(6) < LENGTHS[:, None]


def as_flax(kind, params):
    """Our fused matrices, cut into the gates of Flax's cell."""
    gates = {"lstm": "ifgo", "gru": "rzn"}[kind]
    parts = (params["project"]["kernel"], params["project"]["bias"], params["recurrent"])
    theirs = {}
    for gate, kernel, bias, recurrent in zip(
        gates, *(jnp.split(part, len(gates), axis=-1) for part in parts), strict=True
    ):
        theirs[f"i{gate}"], theirs[f"h{gate}"] = {"kernel": kernel}, {"kernel": recurrent}
        theirs[f"h{gate}" if kind == "lstm" else f"i{gate}"]["bias"] = bias
    if kind == "gru":
        theirs["hn"]["bias"] = params["candidate_bias"]
    return {"params": {"cell": theirs}}


@pytest.mark.slow
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("kind", CELLS)
def test_outputs_and_gradients_match_flax(kind, reverse):
    cell = CELLS[kind](HIDDEN)
    oracle = nn.RNN({"lstm": nn.LSTMCell, "gru": nn.GRUCell}[kind](HIDDEN), keep_order=True)
    rng = np.random.default_rng(1)
    shapes = jax.eval_shape(lambda: cell.init(jax.random.key(1), INPUTS, REAL, method=unroll))
    params = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype("f"), shapes["params"])

    def ours(params, inputs):
        return cell.apply({"params": params}, inputs, REAL, reverse=reverse, method=unroll)[1]

    def theirs(params, inputs):
        return oracle.apply(as_flax(kind, params), inputs, seq_lengths=LENGTHS, reverse=reverse)

    def outputs_and_gradients(network):
        outputs, pull_back = jax.vjp(lambda *x: network(*x) * REAL[..., None], params, INPUTS)
        return outputs, pull_back(jnp.cos(jnp.arange(outputs.size).reshape(outputs.shape)))

    found, wanted = (jax.jit(outputs_and_gradients, static_argnums=0)(f) for f in (ours, theirs))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, wanted)


@pytest.mark.parametrize("bidirectional", [False, True])
def test_only_a_bidirectional_stack_sees_the_future(bidirectional):
    stack = Recurrent("gru", HIDDEN, layers=2, bidirectional=bidirectional)
    params = jax.jit(stack.init)(jax.random.key(0), INPUTS, REAL)
    before, after = (
        jax.jit(stack.apply)(params, x, REAL) for x in (INPUTS, INPUTS.at[0, 5].add(1))
    )
    assert np.array_equal(before[0, :5], after[0, :5]) != bidirectional


class Subclass(LSTMCell):
    """It takes the path of a user's cell, where JAX differentiates the scan itself."""


def test_the_lstms_own_rule_serves_jvp_grad_and_vmap(random_variables):
    variables = random_variables(Recurrent("lstm", HIDDEN), INPUTS)
    inputs = jnp.stack([INPUTS, -INPUTS])

    def derivatives(stack):
        def loss(variables, inputs):
            return jnp.sin(stack.apply(variables, inputs, REAL)).sum()

        each = jax.vmap(jax.value_and_grad(loss, (0, 1)), (None, 0))(variables, inputs)
        return each, jax.jvp(loss, (variables, INPUTS), (variables, INPUTS[::-1]))

    stacks = Recurrent("lstm", HIDDEN), Recurrent(Subclass(HIDDEN))
    found, wanted = (jax.jit(derivatives, static_argnums=0)(stack) for stack in stacks)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), found, wanted)


@pytest.mark.parametrize("kind", CELLS)
def test_in_flaxs_rnn_a_cell_has_the_carry_of_flaxs_cell(kind, random_variables):
    ours, theirs = (
        nn.RNN(cells[kind](HIDDEN), return_carry=True)
        for cells in (CELLS, {"lstm": nn.LSTMCell, "gru": nn.GRUCell})
    )
    variables = random_variables(ours, INPUTS)
    found = jax.jit(ours.apply)(variables, INPUTS)
    wanted = jax.jit(theirs.apply)(as_flax(kind, variables["params"]["cell"]), INPUTS)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, wanted)
