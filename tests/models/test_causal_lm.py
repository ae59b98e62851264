import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from wordlab import models
from wordlab.algorithms import beam_search, sample
from wordlab.research.models.linear import step_dot, table_dot


class Distances(models.PositionScheme):
    """A user's scheme, with weights that all layers share."""

    @nn.compact
    def bias(self, query_ids, key_ids, heads):
        table = self.param("table", nn.initializers.zeros, (32, heads))
        distance = query_ids[..., :, None] - key_ids[..., None, :]
        return jnp.moveaxis(jnp.asarray(table)[distance], -1, -3)


LLAMA = {"rms_norm": True, "gated": True, "activation": "silu", "kv_heads": 2, "head_size": 6}
LLAMA |= {"attention_bias": False, "mlp_bias": False, "tied": False}
MODELS = {
    "gpt2": models.CausalLM(7, 8, 2, positions=models.LearnedPositions(6)),
    "llama": models.CausalLM(7, 8, 4, **LLAMA),
    "own": models.CausalLM(7, 8, 2, 2, positions=Distances(), kv_heads=1),
}
TEXT = np.array([3, 0, 5, 1, 6, 2])
PROMPTS = np.array([[3, 0, 5, 1], [4, 4, 3, 0], [3, 4, 4, 4]])
MASK = np.array([[1, 1, 1, 1], [0, 0, 1, 1], [1, 0, 0, 0]], bool)
"""The text's first four tokens, two with padding on the left, and one with it on the right."""


def test_llamas_options_give_the_papers_formulas(random_variables):
    model = MODELS["llama"]
    variables = random_variables(model, TEXT)
    params = variables["params"]
    layer = params["layers_0"]

    def norm(x, weights):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * weights["scale"]

    def turned(x):
        angles = np.arange(6)[:, None, None] / 10_000 ** (np.arange(3) / 3)
        x = (x[..., :3] + 1j * x[..., 3:]) * np.exp(1j * angles)
        return np.concatenate([x.real, x.imag], -1)

    x = params["tokens"]["embedding"][TEXT]
    h = norm(x, layer["around_own"]["norm"])
    q, k, v = ((h @ layer["own"][n]["kernel"]).reshape(6, -1, 6) for n in ("query", "key", "value"))
    odds = np.exp(np.einsum("qhd,khd->hqk", turned(q), turned(k).repeat(2, 1)) / 6**0.5) * np.tri(6)
    mixed = np.einsum("hqk,khd->qhd", odds / odds.sum(-1, keepdims=True), v.repeat(2, 1))
    x = x + mixed.reshape(6, 24) @ layer["own"]["output"]["kernel"]
    h = norm(x, layer["around_feed"]["norm"])
    gate, up = h @ layer["gate"]["kernel"], h @ layer["widen"]["kernel"]
    x = x + (gate / (1 + np.exp(-gate)) * up) @ layer["narrow"]["kernel"]
    wanted = norm(x, params["norm"]) @ params["head"]["kernel"]
    for function in None, nn.dot_product_attention:
        found = jax.jit(model.clone(attention_fn=function).apply)(variables, TEXT)
        np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_padding_packing_and_the_cache_give_what_a_text_gives_alone(name, random_variables):
    model, lengths = MODELS[name], MASK.sum(axis=1)
    apply = partial(model.apply, random_variables(model, TEXT))
    alone = np.asarray(jax.jit(lambda: nn.log_softmax(apply(TEXT)))())

    @jax.jit
    def results():
        packed = apply(TEXT[[0, 1, 0, 1, 2, 3, 4]], segment_ids=np.array([1, 1, 2, 2, 2, 2, 2]))
        cache, last = apply(PROMPTS, MASK, steps=3, method="start_decoding")
        given = jnp.stack([last, *(TEXT[lengths + i] for i in (0, 1, 0))])
        _, steps = jax.lax.scan(lambda *x: apply(*x, method="decode_step")[::-1], cache, given)
        return nn.log_softmax(apply(PROMPTS, MASK)), nn.log_softmax(packed), steps

    padded, packed, steps = map(np.asarray, results())
    assert np.isfinite(padded).all()
    np.testing.assert_allclose(padded[MASK], alone[[0, 1, 2, 3, 0, 1, 0]], atol=1e-5)
    np.testing.assert_allclose(packed, alone[[0, 1, 0, 1, 2, 3, 4]], atol=1e-5)
    np.testing.assert_allclose(steps[:3], alone[np.arange(3)[:, None] + lengths - 1], atol=1e-5)
    assert np.isnan(steps[3]).all()


@pytest.mark.slow
def test_both_decoders_go_on_from_prompts_of_unequal_length(random_variables):
    model, end, limits = MODELS["llama"], 6, np.full(3, 3)
    apply = partial(model.apply, random_variables(model, TEXT))

    @jax.jit
    def decode():
        cache, last = apply(PROMPTS, MASK, steps=3, method="start_decoding")
        step, ends = partial(apply, method="decode_step"), {"start": last, "end": end, "steps": 3}
        drawn = sample(step, cache, limits, key=jax.random.key(0), **ends)
        cache = jax.tree.map(lambda x: x.repeat(49, axis=0), cache)
        return drawn, beam_search(step, cache, limits, beams=49, alpha=0, **ends)

    drawn, found = jax.device_get(decode())
    read = jax.jit(lambda tokens: nn.log_softmax(apply(tokens)))
    pairs = np.array(list(itertools.product(range(7), repeat=2)))
    for row, length in enumerate(MASK.sum(axis=1)):
        texts = np.zeros((49, 6), int)
        texts[:, :length], texts[:, length : length + 2] = TEXT[:length], pairs
        following = np.asarray(read(texts)).reshape(7, 7, 6, 7)[:, :, length - 1 :]

        def score(tokens, following=following):
            return sum(following[*(*tokens, 0)[:2], i, token] for i, token in enumerate(tokens))

        ended = [(*x, end) for n in range(3) for x in itertools.product(range(end), repeat=n)]
        assert found.score[row] == pytest.approx(max(map(score, ended)), abs=1e-4)
        wanted = score(drawn.tokens[row, : drawn.length[row]])
        assert drawn.score[row] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("rows", [1, 3])
def test_the_products_of_a_step_are_ordinary_products(rows):
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=shape).astype("f") for shape in [(rows, 1, 320), (320, 321)])
    for found in jax.jit(lambda x, w: (step_dot(x, w), table_dot(x, w.T)))(x, kernel):
        np.testing.assert_allclose(found, x @ kernel, atol=1e-3)


def test_a_text_past_the_learned_positions_is_refused(random_variables):
    apply = partial(MODELS["gpt2"].apply, random_variables(MODELS["gpt2"], TEXT))
    with pytest.raises(ValueError, match="12 tokens exceed max_length, 6"):
        jax.eval_shape(apply, np.tile(TEXT, 2))
    with pytest.raises(ValueError, match="7 tokens exceed max_length, 6"):
        jax.eval_shape(lambda: apply(PROMPTS, MASK, steps=4, method="start_decoding"))
    with pytest.raises(ValueError, match="7 tokens exceed max_length, 6"):
        jax.eval_shape(partial(apply, steps=7, method="start_decoding"), PROMPTS, MASK)


@pytest.mark.parametrize(
    "search", [partial(sample, key=np.zeros(2, "uint32")), partial(beam_search, beams=1, alpha=0)]
)
def test_more_steps_than_the_cache_holds_are_refused(search, random_variables):
    apply = partial(MODELS["gpt2"].apply, random_variables(MODELS["gpt2"], TEXT))
    cache, _ = jax.eval_shape(partial(apply, steps=2, method="start_decoding"), PROMPTS, MASK)
    with pytest.raises(ValueError, match=r"steps is 3, but .* only 2"):
        search(partial(apply, method="decode_step"), cache, np.full(3, 3), end=0, steps=3)


@pytest.mark.parametrize(
    ("heads", "exponents"), [(1, [8]), (4, [2, 4, 6, 8]), (6, [2, 4, 6, 8, 1, 3])]
)
def test_alibi_has_the_papers_slopes_in_both_directions(heads, exponents):
    bias = jax.jit(models.ALiBi().bias, static_argnums=2)(np.array([2]), np.arange(4), heads)
    np.testing.assert_allclose(bias[:, 0], -np.outer(0.5 ** np.array(exponents), [2, 1, 0, 1]))
