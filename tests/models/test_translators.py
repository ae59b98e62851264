from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from wordlab.research.models.attention import Attention, Concat, General, Monotonic, Predictive
from wordlab.research.models.positions import Rotary, sinusoids
from wordlab.research.models.seq2seq import Seq2Seq
from wordlab.research.models.transformer import Transformer
from wordlab.research.tasks.translation.training import initial_weights, translation_loss

pytestmark = pytest.mark.slow

WIDTH, HEADS, LAYERS = 8, 2, 2


class Everything(Rotary):
    """It uses all three methods of a scheme."""

    def setup(self):
        self.places, self.distances = nn.Embed(9, WIDTH), nn.Embed(9, HEADS)

    def __call__(self, inputs, position_ids):
        return inputs + self.places(position_ids)

    def bias(self, query_ids, key_ids, heads):
        return self.distances(abs(query_ids[:, None] - key_ids)).transpose(2, 0, 1)


MODELS = {
    "pre-norm": Transformer(9, WIDTH, HEADS, LAYERS, outputs=7, feed_forward=6),
    "post-norm": Transformer(9, WIDTH, HEADS, LAYERS, feed_forward=6, pre_norm=False),
    "rotary": Transformer(9, WIDTH, HEADS, positions="rotary"),
    "a scheme with weights": Transformer(9, WIDTH, HEADS, positions=Everything()),
    "lstm": Seq2Seq(9, WIDTH, Attention(General(WIDTH), Predictive(2)), "lstm", LAYERS),
    "gru": Seq2Seq(9, WIDTH, Attention(Concat(WIDTH), Monotonic(1)), "gru", 1, False),
    "another cell, no attention": Seq2Seq(9, WIDTH, cell=nn.SimpleCell, outputs=7),
}
SOURCE = jnp.array([[8, 3, 4, 1], [5, 1, 0, 0]])
PREVIOUS = jnp.array([[1, 2, 6, 3], [1, 4, 4, 5]])


def random_weights(model):
    """No weight is zero or one, where it could hide a fault."""
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: initial_weights(model, jax.random.key(0)))
    return jax.tree.map(lambda x: jnp.asarray(rng.normal(0, 0.5, x.shape), x.dtype), shapes)


@pytest.fixture(scope="module", params=MODELS)
def translator(request):
    model = MODELS[request.param]
    params = random_weights(model)
    return model, params, jax.jit(lambda *tokens: model.apply({"params": params}, *tokens))


def test_padding_and_the_future_are_invisible(translator):
    *_, logits = translator
    plain = logits(SOURCE, PREVIOUS)
    changed = logits(jnp.pad(SOURCE, ((0, 0), (0, 3))), PREVIOUS.at[:, 2].set(5))
    np.testing.assert_allclose(changed[:, :2], plain[:, :2], atol=1e-5)
    assert abs(changed[:, 2] - plain[:, 2]).max() > 1e-3


def test_cached_decoding_equals_full_decoding(translator):
    model, params, logits = translator
    apply = partial(model.apply, {"params": params})
    memory, state = jax.jit(lambda: apply(SOURCE, 6, method="start_decoding"))()
    advance = jax.jit(lambda *now: apply(memory, *now, method="decode_step"))
    for time, wanted in enumerate(logits(SOURCE, PREVIOUS).swapaxes(0, 1)):
        found, state = advance(state, PREVIOUS[:, time], time)
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("name", ["pre-norm", "lstm"])
def test_the_loss_is_finite_with_no_padding_and_with_only_padding(name):
    params, key = random_weights(MODELS[name]), jax.random.key(0)
    loss = jax.jit(jax.value_and_grad(translation_loss(MODELS[name]), has_aux=True))
    hyper, full = {"dropout": 0.1, "label_smoothing": 0.1}, jnp.stack([PREVIOUS] * 2, axis=-1)

    (value, _), grads = loss(params, full, hyper, key)
    assert 0 < value < np.inf
    assert all(np.isfinite(grad).all() and grad.any() for grad in jax.tree.leaves(grads))
    (value, _), grads = loss(params, 0 * full, hyper, key)
    assert value == 0 and not any(grad.any() for grad in jax.tree.leaves(grads))


def test_sinusoids_are_the_papers():
    wanted = [np.sin(3), np.cos(3), np.sin(3 / 100), np.cos(3 / 100)]
    np.testing.assert_allclose(sinusoids(jnp.array([3]), 4)[0], wanted, atol=1e-6)


def flax_attention(w, x, seen, mask):
    """Flax's own multi-head attention, given wordlab's weights."""
    split = {
        name: jax.tree.map(lambda x: x.reshape(*x.shape[:-1], HEADS, -1), w[name])
        for name in ("query", "key", "value")
    }
    out = w["output"] | {"kernel": w["output"]["kernel"].reshape(HEADS, -1, WIDTH)}
    params = {"params": split | {"out": out}}
    return nn.MultiHeadDotProductAttention(HEADS).apply(params, x, seen, mask=mask)


def reference_transformer(params, pre_norm):
    """The paper's figure, top to bottom."""

    def norm(w, x):
        return jax.nn.standardize(x, epsilon=1e-6) * w["scale"] + w["bias"]

    def sublayer(w, name, x, seen=None, mask=None):
        h = norm(w[f"around_{name}"]["norm"], x) if pre_norm else x
        if name == "feed":
            h = jnp.maximum(h @ w["widen"]["kernel"] + w["widen"]["bias"], 0)
            h = h @ w["narrow"]["kernel"] + w["narrow"]["bias"]
        else:
            h = flax_attention(w[name], h, h if seen is None else seen, mask)
        return x + h if pre_norm else norm(w[f"around_{name}"]["norm"], x + h)

    def stack(w, tokens, mask, encoded=None):
        x = params["embedding"][tokens] * np.sqrt(WIDTH) + sinusoids(np.arange(4), WIDTH)
        for layer in (w[f"layers_{index}"] for index in range(LAYERS)):
            x = sublayer(layer, "own", x, mask=mask)
            if encoded is not None:
                x = sublayer(layer, "source", x, encoded, real)
            x = sublayer(layer, "feed", x)
        return norm(w["norm"], x) if pre_norm else x

    real = (SOURCE != 0)[:, None, None]
    encoded = stack(params["encoder"], SOURCE, real)
    return stack(params["decoder"], PREVIOUS, nn.make_causal_mask(PREVIOUS), encoded)


@pytest.mark.parametrize("name", ["pre-norm", "post-norm"])
def test_outputs_and_gradients_match_an_independent_transformer(name):
    model, errors = MODELS[name], np.random.default_rng(1).normal(size=(2, 4, WIDTH)).astype("f")

    def with_gradients(function):
        def both(params):
            outputs, backwards = jax.vjp(function, params)
            return outputs, backwards(errors)

        return jax.tree.leaves(jax.jit(both)(random_weights(model)))

    ours = with_gradients(
        lambda params: model.apply({"params": params}, SOURCE, PREVIOUS, method="features")
    )
    theirs = with_gradients(lambda params: reference_transformer(params, model.pre_norm))
    for found, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-5, rtol=1e-4)
