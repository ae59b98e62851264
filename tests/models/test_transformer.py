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


def test_an_accelerator_gets_jaxs_kernel_and_no_barrier_unless_the_weights_are_needed(
    random_variables,
):
    x, module = np.ones((2, 3, 8), "f"), models.MultiHeadAttention(8, 2)
    variables = random_variables(module, x)

    def found(platform, **options):
        def output(variables):
            return jax.tree.leaves(module.apply(variables, x, **options))[0].sum()

        traced = jax.jit(jax.vmap(lambda _: jax.grad(output)(variables))).trace(np.ones(2))
        text = traced.lower(lowering_platforms=(platform,)).as_text(debug_info=True)
        return {sign for sign in ("BTNH,BSNH", "optimization_barrier") if sign in text}

    assert found("cpu") == {"optimization_barrier"}
    assert found("cuda") == found("tpu") == {"BTNH,BSNH"}
    assert not found("tpu", mutable="intermediates")
    assert not found("cuda", dropout=0.5, rngs={"dropout": jax.random.key(0)})


def test_the_accelerators_kernel_gives_the_cpus_values_and_derivatives(
    monkeypatch, random_variables
):
    x, bias = (np.random.default_rng(0).normal(size=s).astype("f") for s in [(2, 3, 8), (2, 3, 3)])
    module = models.MultiHeadAttention(8, 2)
    variables = random_variables(module, x)

    def results():
        def output(v):
            return (module.apply(v, x, x, np.tri(3)[None, None], bias=bias[None]) ** 2).sum()

        return jax.jit(lambda v: (jax.grad(output)(v), jax.jvp(output, (v,), (v,))))(variables)

    on_cpu = results()
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))
    for found, wanted in zip(*map(jax.tree.leaves, (results(), on_cpu)), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
