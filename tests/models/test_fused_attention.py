"""There is no GPU here: these test the choice of cuDNN, and what stands around its kernel."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from wordlab import models
from wordlab.research.models import fused_attention

XLA = jax.nn.dot_product_attention


@pytest.fixture
def cards(monkeypatch):
    def install(*capabilities):
        devices = [SimpleNamespace(compute_capability=each) for each in capabilities]
        monkeypatch.setattr(jax, "devices", lambda: devices)

    return install


@pytest.fixture
def asked(monkeypatch):
    """The implementations that were asked for. XLA's stands in for all."""
    names = set()

    def record(*inputs, implementation=None, **options):
        names.add(implementation)
        return XLA(*inputs, **options)

    monkeypatch.setattr(jax.nn, "dot_product_attention", record)
    monkeypatch.setattr(fused_attention, "_compiles", lambda *shapes: True)
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))
    return names


@pytest.mark.parametrize(
    ("capabilities", "options", "length", "wanted"),
    [
        (["8.0"], {}, 4, "cudnn"),
        (["10.0"], {"dtype": jnp.float16, "kv_heads": 1}, 4, "cudnn"),
        (["7.5"], {}, 4, None),
        (["gfx942"], {}, 4, None),
        (["9.0", "9.0"], {}, 4, None),
        (["9.0"], {"dtype": None}, 4, None),
        (["9.0"], {"head_size": 4}, 4, None),
        (["9.0"], {"positions": models.ALiBi()}, 4, None),
        (["9.0"], {}, 5, None),
    ],
)
def test_cudnn_is_asked_for_only_where_it_fits(cards, asked, capabilities, options, length, wanted):
    cards(*capabilities)
    model = models.CausalLM(9, 16, 2, **{"dtype": jnp.bfloat16, **options})
    tokens, key = np.ones((1, length), int), np.zeros(2, np.uint32)
    jax.eval_shape(lambda: model.apply(model.init(key, tokens), tokens))
    assert asked == {wanted}


def test_a_kernel_that_does_not_compile_is_not_used(cards):
    cards("9.0")
    x = jax.ShapeDtypeStruct((1, 4, 2, 8), jnp.bfloat16)
    assert fused_attention._suits_cudnn(x, x, None)
    assert "custom_vjp" not in str(jax.make_jaxpr(fused_attention.fused_if_possible)(x, x, x))


@pytest.mark.slow
@pytest.mark.parametrize("masked", [False, True])
def test_under_vmap_it_gives_xlas_values_and_gradients(cards, asked, masked):
    cards("9.0")
    rng = np.random.default_rng(0)
    query, key = rng.normal(size=(2, 3, 4, 2, 8)), rng.normal(size=(2, 4, 1, 8))
    mask = np.broadcast_to(np.tri(4, k=-1, dtype=bool), (2, 1, 4, 4)) if masked else None

    def results(attend):
        def loss(query, key):
            return attend(query, key, key, mask=mask).astype("f").sum()

        each = jax.vmap(jax.value_and_grad(loss, (0, 1)), (1, None))
        return jax.tree.leaves(jax.jit(each)(query.astype(jnp.bfloat16), key.astype(jnp.bfloat16)))

    for found, wanted in zip(results(fused_attention.fused_if_possible), results(XLA), strict=True):
        np.testing.assert_allclose(np.float32(found), np.float32(wanted), atol=0.1)
    assert asked == {"cudnn"}
