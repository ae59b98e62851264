import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from wordlab import models

X = np.random.default_rng(0).normal(size=(2, 5, 8)).astype("f")
MASK = np.arange(5) < np.array([[5], [3]])


def test_rotary_multiplies_each_pair_by_a_complex_phase():
    heads, ids = X[None, :, :, :4], np.array([0, 1, 2, 7, 30])
    turned = (heads[..., :2] + 1j * heads[..., 2:]) * np.exp(1j * ids[:, None] * [1, 1 / 100])
    found = jax.jit(models.Rotary().rotate)(heads, ids)
    np.testing.assert_allclose(found, np.concatenate([turned.real, turned.imag], -1), atol=1e-5)


@pytest.mark.parametrize(
    ("positions", "sees_order", "sees_shift"),
    [(None, False, False), ("rotary", True, False), ("sinusoidal", True, True)],
)
def test_what_each_scheme_sees(positions, sees_order, sees_shift, random_variables):
    encoder = models.TransformerEncoder(8, 2, positions=positions)
    variables, ids = random_variables(encoder, X), np.arange(5)
    apply = jax.jit(lambda ids: encoder.apply(variables, X, position_ids=ids))
    assert np.allclose(apply(ids), apply(ids[::-1]), atol=1e-4) != sees_order
    assert np.allclose(apply(ids), apply(ids + 9), atol=1e-4) != sees_shift


def test_packed_texts_give_what_each_gives_alone(random_variables):
    encoder = models.TransformerEncoder(8, 2, positions="rotary", causal=True)
    variables = random_variables(encoder, X)
    ids = {"segment_ids": np.array([0, 0, 1, 1, 1]), "position_ids": np.array([0, 1, 0, 1, 2])}
    packed, alone = jax.jit(
        lambda x: (encoder.apply(variables, x, **ids), encoder.apply(variables, x[2:4]))
    )(X[0])
    np.testing.assert_allclose(packed[2:4], alone, atol=1e-5)


@pytest.mark.parametrize("function", [nn.dot_product_attention, jax.nn.dot_product_attention])
def test_flaxs_mask_and_a_bias_mean_what_they_mean_to_another_function(function, random_variables):
    ours = models.MultiHeadAttention(8, 2, positions="rotary")
    variables, bias = random_variables(ours, X), X[None, :, :, :5]

    def outputs(module):
        mask = nn.make_attention_mask(MASK, MASK)
        return module.apply(variables, X, X, mask, bias=bias) * MASK[..., None]

    found, wanted = jax.jit(lambda: (outputs(ours), outputs(ours.clone(attention_fn=function))))()
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_users_function_replaces_every_attention_of_a_transformer():
    shapes = []

    def record(query, key, value, mask):
        shapes.append(mask.shape)
        return query

    model, tokens = models.Transformer(9, 8, 2, attention_fn=record), jnp.ones((2, 3, 5), int)
    jax.eval_shape(model.init, jax.random.key(0), tokens, tokens[..., :4])
    assert shapes == [(6, 1, 5, 5), (6, 1, 4, 4), (6, 1, 4, 5)]


@pytest.mark.parametrize("classes", [0, 3])
def test_a_plain_init_makes_berts_heads(classes):
    bert = models.Bert(models.BertConfig(9, 8, 2, 1), classes)
    params = jax.eval_shape(bert.init, jax.random.key(0), np.ones((1, 2), int))["params"]
    heads = {"pooler", "classifier"} if classes else {"pooler", "words", "follows"}
    assert params.keys() == {"tokens", "positions", "segments", "norm", "encoder", *heads}


def test_attentions_own_derivatives_are_those_of_jaxs_function(random_variables):
    x, memory = (jax.random.normal(jax.random.key(n), (2, n, 8)) for n in (3, 5))
    ours, theirs = (
        models.MultiHeadAttention(8, 2, attention_fn=f) for f in (None, nn.dot_product_attention)
    )
    variables = random_variables(ours, x, memory)

    def derivatives(module):
        def output(variables):
            return jnp.sin(module.apply(variables, x, memory)).sum()

        return jax.grad(output)(variables), jax.jvp(output, (variables,), (variables,))

    found, wanted = (
        jax.tree.leaves(jax.jit(derivatives, static_argnums=0)(m)) for m in (ours, theirs)
    )
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4)


def test_an_accelerator_gets_jaxs_kernel_unless_the_weights_are_needed(
    monkeypatch, random_variables
):
    x, mask = jax.random.normal(jax.random.key(0), (2, 3, 8)), np.tri(3, dtype=bool)[None, None]
    module, calls, kernel = models.MultiHeadAttention(8, 2), [], jax.nn.dot_product_attention
    variables = random_variables(module, x)
    on_cpu = module.apply(variables, x, x, mask)
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr(
        jax.nn, "dot_product_attention", lambda *a, **k: calls.append(1) or kernel(*a, **k)
    )
    np.testing.assert_allclose(module.apply(variables, x, x, mask), on_cpu, atol=1e-5)
    assert module.apply(variables, x, mutable="intermediates")[1]["intermediates"]
    module.apply(variables, x, dropout=0.5, rngs={"dropout": jax.random.key(0)})
    assert len(calls) == 1
