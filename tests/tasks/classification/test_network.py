import jax
import jax.numpy as jnp
import numpy as np
import pytest

from wordlab.research.data.text.batching import LabelledBatch
from wordlab.research.models.convolution import TextCNN, windows
from wordlab.research.models.dropout import Dropout, quick_uniform
from wordlab.research.models.recurrent import Recurrent
from wordlab.research.tasks.classification.network import NeuralClassifier, ProjectedTransformer
from wordlab.research.tasks.classification.training import classifier_loss

ENCODERS = {
    "cnn": (TextCNN(4, (2, 5), layers=2), "max_mean"),
    "lstm": (Recurrent("lstm", 4, layers=2), "attention"),
    "transformer": (ProjectedTransformer(4, 2), "max_mean"),
}
TOKENS = jnp.array([[3, 4, 5], [6, 0, 0]])[..., None].repeat(3, axis=-1)
QUIET = {"dropout": 0.0, "word_dropout": 0.0}


@pytest.fixture(scope="module", params=ENCODERS)
def network(request):
    encoder, pooling = ENCODERS[request.param]
    model = NeuralClassifier(encoder, 9, 9, embedding_size=4, classes=3, pooling=pooling)
    params = jax.jit(model.init)(jax.random.key(0), TOKENS)["params"]
    return model, jax.tree.map(lambda x: x + 0.05, params)  # zero biases would hide a leak


@pytest.mark.slow
def test_padding_changes_nothing(network):
    model, params = network
    apply = jax.jit(lambda tokens: model.apply({"params": params}, tokens))
    np.testing.assert_allclose(
        apply(TOKENS), apply(jnp.pad(TOKENS, ((0, 0), (0, 9), (0, 0)))), atol=1e-6
    )


def test_initialising_calls_no_lapack_routine_which_could_deadlock(network):
    program = jax.jit(network[0].init).lower(jax.random.key(0), TOKENS).as_text()
    assert "stablehlo" in program and "lapack" not in program


@pytest.mark.slow
def test_the_loss_is_finite_with_no_padding_and_with_only_padding(network):
    model, params = network
    loss = jax.jit(jax.value_and_grad(classifier_loss(model), has_aux=True))
    key, labels = jax.random.key(0), jnp.array([0, 2])

    full = LabelledBatch(jnp.maximum(TOKENS, 2), labels, jnp.ones(2))
    (value, metrics), grads = loss(params, full, QUIET, key)
    assert value == metrics["loss"][0] / metrics["loss"][1] > 0
    assert all(np.isfinite(grad).all() for grad in jax.tree.leaves(grads))

    only_padding = LabelledBatch(jnp.zeros_like(TOKENS), labels, jnp.zeros(2))
    (value, _), grads = loss(params, only_padding, QUIET, key)
    assert value == 0 and not any(np.any(grad) for grad in jax.tree.leaves(grads))


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_a_product_with_the_windows_is_a_convolution(size):
    rng = np.random.default_rng(0)
    inputs, kernel = (
        rng.normal(size=(2, 3, 5)).astype("f"),
        rng.normal(size=(size, 5, 6)).astype("f"),
    )
    wanted = jax.lax.conv_general_dilated(
        inputs, kernel, (1,), "SAME", dimension_numbers=("NWC", "WIO", "NWC")
    )
    np.testing.assert_allclose(windows(inputs, size) @ kernel.reshape(-1, 6), wanted, atol=1e-5)


def test_dropout_keeps_the_mean_and_shares_its_mask():
    rngs = {"dropout": jax.random.key(0)}
    dropped = Dropout(shared_axes=(1,)).apply({}, jnp.ones((100, 2, 100)), 0.25, rngs=rngs)
    assert np.mean(dropped == 0) == pytest.approx(0.25, abs=0.02)
    assert dropped.mean() == pytest.approx(1, abs=0.03)
    np.testing.assert_array_equal(dropped[:, 0], dropped[:, 1])


def test_the_masks_numbers_are_uniform_and_unrelated():
    first, second = (
        np.asarray(quick_uniform(key, (2**16,))) for key in jax.random.split(jax.random.key(0))
    )
    np.testing.assert_allclose(np.histogram(first, 8, (0, 1))[0], 2**13, rtol=0.04)
    for other in (second, *(np.roll(first, lag) for lag in (1, 2, 128, 2048))):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.015
