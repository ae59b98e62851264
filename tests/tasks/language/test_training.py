import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wordlab.research.algorithms.sampling import Sampling
from wordlab.research.algorithms.token_loss import sampled_loss
from wordlab.research.algorithms.transfer import (
    discriminative,
    gradual_unfreezing,
    slanted_triangular,
)
from wordlab.research.tasks.language import classifier_training as ulmfit
from wordlab.research.tasks.language.classifier import PoolingClassifier
from wordlab.research.tasks.language.networks import AwdLstm, CausalTransformer
from wordlab.research.tasks.language.scoring import self_attention, surprisals
from wordlab.research.tasks.language.streams import END, Windows
from wordlab.research.tasks.language.training import (
    _draw_in_order,
    continuations,
    language_modelling,
    perplexity,
    with_new_words,
)
from wordlab.research.train.state import TrainState

KEY = jax.random.PRNGKey(0)
MODELS = {
    "lstm": AwdLstm(12, 4, 6, 2),
    "transformer": CausalTransformer(12, 4, heads=2, layers=1, window=30),
}
STREAM = np.random.default_rng(0).integers(END + 1, 12, 23).astype(np.int32)


def random_like(shapes):
    rng = np.random.default_rng(1)
    return jax.tree.map(lambda x: jax.device_put(rng.normal(0, 0.7, x.shape).astype("f")), shapes)


def read_whole(bound, tokens):
    return bound.logits(bound(tokens[None], bound.start(1), {})[0][0])


def weights_of(model):
    return random_like(jax.eval_shape(lambda: model.init(KEY, STREAM)["params"]))


def logits_of(model, params, tokens):
    return jax.jit(lambda x: model.apply({"params": params}, x, method=read_whole))(tokens)


@given(st.integers(1, 200), st.integers(1, 7), st.integers(2, 9))
def test_windows_hold_each_target_once_and_rows_go_on_where_they_stopped(size, rows, length):
    windows = Windows(np.arange(3, size + 3), rows, length)
    targets = windows.once()[..., 1:].swapaxes(0, 1).ravel()
    assert targets[targets > 0].tolist() == windows.stream.tolist()
    assert np.array_equal(windows.at(1, 4)[:, -1], windows.at(1, 5)[:, 0])


@pytest.mark.slow
def test_perplexity_in_windows_is_that_of_one_unbroken_reading():
    model, params = MODELS["lstm"], weights_of(MODELS["lstm"])
    logits = logits_of(model, params, np.insert(STREAM[:-1], 0, END))
    wanted = np.exp(optax.softmax_cross_entropy_with_integer_labels(logits, STREAM).mean())
    assert perplexity(model, params, Windows(STREAM, 1, 5)) == pytest.approx(wanted, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
def test_surprisals_are_those_of_one_reading_whatever_the_batch(kind):
    model, params = MODELS[kind], weights_of(MODELS[kind])
    logits = logits_of(model, params, np.insert(STREAM, 0, END))
    wanted = optax.softmax_cross_entropy_with_integer_labels(logits, np.append(STREAM, END))
    (alone,) = surprisals(model, params, [STREAM])
    np.testing.assert_allclose(alone, wanted, atol=1e-5)
    others = [np.resize(STREAM[::-1], size) for size in range(70)]
    found = surprisals(model, params, [*others, STREAM])
    assert list(map(len, found)) == [*range(1, 71), 24]
    np.testing.assert_allclose(found[-1], alone, atol=1e-6)


@pytest.mark.slow
def test_a_transformer_scores_a_long_text_with_half_a_window_of_context_or_more():
    model, params = MODELS["transformer"], weights_of(MODELS["transformer"])
    text = np.tile(STREAM, 3)
    logits = logits_of(model, params, text[14:44])
    wanted = optax.softmax_cross_entropy_with_integer_labels(logits, text[15:45])[15:]
    np.testing.assert_allclose(surprisals(model, params, [text])[0][30:45], wanted, atol=1e-5)

    weights = self_attention(model, params, STREAM[:4])
    assert weights.shape == (1, 2, 5, 5) and not np.triu(weights, 1).any()
    np.testing.assert_allclose(weights.sum(axis=-1), 1, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
def test_greedy_writing_follows_the_model_that_sees_only_the_past(kind):
    model, params = MODELS[kind], weights_of(MODELS[kind])
    params["bias"] -= 100 * (np.arange(12) == END)
    prompts = [STREAM[:3], STREAM[:0], STREAM[:9]]
    written = continuations(model, params, prompts, Sampling(0), 6, seed=0)
    whole = np.concatenate([[END], prompts[0], written[0]])
    likeliest = logits_of(model, params, whole)[3:-1, END:].argmax(axis=1) + END
    assert written[0].tolist() == likeliest.tolist() and list(map(len, written)) == [6] * 3


@pytest.mark.parametrize(
    ("sampling", "wanted"),
    [
        (Sampling(), [0.1, 0.4, 0.2, 0.3]),
        (Sampling(temperature=0.5), [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        (Sampling(top_k=2), [0, 4 / 7, 0, 3 / 7]),
        (Sampling(top_p=0.75), [0, 4 / 9, 2 / 9, 3 / 9]),
    ],
)
@pytest.mark.parametrize("draw", [Sampling.draw, _draw_in_order])
def test_tokens_are_drawn_as_often_as_they_should_be(sampling, wanted, draw):
    logits = np.log(np.float32([0.1, 0.4, 0.2, 0.3]))
    drawn = jax.jit(jax.vmap(lambda key, x: draw(sampling, key, x), (0, None)))(
        jax.random.split(KEY, 5000), logits
    )
    np.testing.assert_allclose(np.bincount(drawn, minlength=4) / 5000, wanted, atol=0.02)


def test_the_sampled_loss_is_exact_where_the_rare_words_are_alike():
    features, table = np.ones((3, 2), "f"), np.zeros((1010, 2), "f")
    table[:10] = 2.0
    loss = jax.jit(sampled_loss, static_argnums=4)
    common = (features, table, np.zeros(1010, "f"), np.array([1, 5, 0]))
    exact, count = map(float, loss(*common, 0, None)["loss"])
    assert count == 2 and exact / 2 == pytest.approx(np.log(10 * np.exp(4) + 1000) - 4, rel=1e-5)
    assert loss(*common, 20, KEY)["loss"][0] == pytest.approx(exact, rel=1e-5)


@pytest.mark.slow
def test_a_step_descends_the_papers_loss_and_carries_its_state_on():
    """Cross-entropy, plus alpha times the squared outputs and beta times their squared changes."""
    model, batch = MODELS["lstm"], STREAM[:12].reshape(2, 6)
    params = weights_of(model)
    algorithm = language_modelling(model, lambda _: optax.sgd(0.5), 2, candidates=0, horizon=20)
    hyper = {"activation_penalty": 2.0, "temporal_penalty": 3.0, "dropout": 0.0}
    state = jax.jit(algorithm.init)(TrainState(90, KEY, hyper), params)
    carry = random_like(state.extra["carry"])
    after, _ = jax.jit(algorithm.step)(
        state._replace(extra=state.extra | {"carry": carry}), batch, None
    )

    def loss(params):
        outputs, last = model.apply({"params": params}, batch[:, :-1], carry)
        logits = outputs @ params["embedding"].T + params["bias"]
        entropy = optax.softmax_cross_entropy_with_integer_labels(logits, batch[:, 1:]).mean()
        changes = outputs[:, 1:] - outputs[:, :-1]
        return entropy + 2 * jnp.mean(outputs**2) + 3 * jnp.mean(changes**2), last

    gradients, last = jax.jit(jax.grad(loss, has_aux=True))(params)
    moved, average = (
        jax.tree.map(
            lambda p, g, rate=rate: np.asarray(p) - rate * np.asarray(g), params, gradients
        )
        for rate in (0.5, 0.05)  # at step 90, the average goes a tenth of the way
    )
    found = after.params, after.extra["average"], after.extra["carry"]
    for ours, wanted in zip(*map(jax.tree.leaves, (found, (moved, average, last))), strict=True):
        np.testing.assert_allclose(ours, wanted, atol=1e-5)


def test_new_words_start_from_the_mean():
    old = {"embedding": np.float32([[0, 2], [4, 0]]), "bias": np.float32([1, 2]), "other": 7}
    new = with_new_words(old, np.array([1, -1, 0]))
    assert new["embedding"].tolist() == [[4, 0], [2, 1], [0, 2]]
    assert new["bias"].tolist() == [2, 1.5, 1] and new["other"] == 7


def test_the_schedule_and_the_layers_rates_are_the_papers():
    shares = slanted_triangular(100)(np.array([0, 10, 55, 100]))
    np.testing.assert_allclose(shares, [1 / 32, 1, 16.5 / 32, 1 / 32], rtol=1e-6)
    updates, _ = discriminative(int).update({"0": 1.0, "2": 1.0}, ())
    assert updates == pytest.approx({"0": 1, "2": 2.6**-2})


def test_a_frozen_layer_neither_decays_nor_gathers_momentum():
    inner = optax.chain(optax.add_decayed_weights(0.0), optax.sgd(1.0, momentum=0.9))
    decaying = optax.adamw(0.1, weight_decay=0.5)
    params = {"0": jnp.ones(()), "1": jnp.ones(())}
    for chain in (decaying, inner):
        optimizer, moves = gradual_unfreezing(chain, int, every=2), []
        state = optimizer.init(params)
        for _ in range(3):
            updates, state = jax.jit(optimizer.update)(params, state, params)
            moves.append([float(updates[layer]) for layer in "01"])
        assert all(top for top, _ in moves) and [bool(low) for _, low in moves] == [0, 0, 1]
    assert moves[2][1] == -1


@pytest.mark.slow
def test_a_long_text_in_chunks_is_pooled_as_a_whole_whatever_its_neighbours():
    model = PoolingClassifier(MODELS["lstm"], 3)
    params = random_like(jax.eval_shape(lambda: ulmfit.initial_weights(model, KEY, None)))
    long = np.tile(STREAM, 3)

    wanted = jax.jit(lambda: jax.nn.softmax(model.apply({"params": params}, long)))()
    found = ulmfit.probabilities(model, params, [STREAM[:2], long, np.tile(STREAM, 9)])
    np.testing.assert_allclose(found[1], wanted, atol=1e-5)
    padded = np.pad(long, (0, 70))[None]
    trained = jax.jit(lambda: jax.nn.softmax(ulmfit.logits_of(model, params, padded, {}, None)))()
    np.testing.assert_allclose(trained[0], wanted, atol=1e-5)
