"""Arrays that spoil a training, and batch functions that are not pure."""

from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from wordlab import InputError, TrainingError
from wordlab.algorithms import gradient_descent, supervised
from wordlab.train import Algorithm, fit

X, TOKENS, LABELS = np.linspace(0, 1, 12, dtype="f"), np.arange(12) % 5, np.arange(12) % 3
CROSS_ENTROPY = optax.softmax_cross_entropy_with_integer_labels


def classifier(losses=CROSS_ENTROPY, rate=0.1):
    def loss(model, batch, train):
        return losses(model(batch["tokens"]) * batch["x"][:, None], batch["y"])

    start = {"params": {"embedding": np.arange(15.0).reshape(5, 3) / 7}}
    return supervised(
        nn.Embed(5, 3, embedding_init=nn.initializers.zeros), loss, optax.sgd(rate), start
    )


def rows(**changes):
    arrays = {"x": X.copy(), "tokens": TOKENS.copy(), "y": LABELS.copy()}
    for name, value in changes.items():
        arrays[name][10] = value
    return arrays


def indexed(logits, labels):
    return -jax.nn.log_softmax(logits)[jnp.arange(len(labels)), labels]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("losses", "changes", "message"),
    [
        (CROSS_ENTROPY, {"data": rows(x=np.nan, y=7)}, r"data\['x'\] holds nan in row 10"),
        (CROSS_ENTROPY, {"validation": rows(x=np.inf)}, r"validation\['x'\] holds inf in row 10"),
        (CROSS_ENTROPY, {"data": rows(y=3)}, r"\['y'\] holds 3 in row 10.* from 0 to 2"),
        (indexed, {"data": rows(y=3)}, "holds 3 in row 10.* taken for 2"),
        (indexed, {"data": lambda seed, step: rows(tokens=step + 3)}, "holds 5 .* from 0 to 4"),
    ],
)
def test_a_value_that_spoils_the_training_is_named(losses, changes, message):
    with pytest.raises(InputError, match=message) as error:
        fit(classifier(losses), **{"data": rows(), "steps": 4, "batch_size": 4, **changes})
    assert "--" not in str(error.value) and "learning rate" not in str(error.value)


@pytest.mark.slow
def test_a_label_that_the_loss_masks_is_no_fault_and_one_that_it_drops_is_told(caplog):
    def masked(logits, labels):
        return jnp.where(labels >= 0, CROSS_ENTROPY(logits, labels), 0)

    assert fit(classifier(masked), rows(y=-1), steps=1).finished and not caplog.text

    def one_hot(logits, labels):
        return optax.softmax_cross_entropy(logits, jax.nn.one_hot(labels, 3))

    fit(classifier(one_hot), rows(y=3), steps=1, stop_after=0)
    assert "holds 3 in row 10" in caplog.text and "counts for nothing" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("losses", [CROSS_ENTROPY, indexed])
def test_a_negative_index_is_legal_and_is_told_if_it_shares_a_place(losses, caplog):
    assert fit(classifier(losses), rows() | {"y": LABELS - 1}, steps=1, stop_after=0).step == 0
    assert not caplog.text
    assert fit(classifier(losses), rows(y=-1), steps=1).finished
    (message,) = caplog.messages
    assert "holds -1 in row 10" in message and "taken for 2" in message


def test_a_mask_for_labels_past_the_end_is_not_warned_of(caplog):
    def masked(logits, labels):
        return jnp.where(labels < 3, CROSS_ENTROPY(logits, labels), 0)

    assert fit(classifier(masked), rows(y=255), steps=1).finished and not caplog.text


def descent(of, rate=0.1, parts=1):
    def loss(w, batch, hyper, key):
        return of(w), {"loss": (of(w), 1)}

    return gradient_descent(lambda key, fixed: fixed["w"], loss, optax.sgd(rate), parts)


@pytest.mark.parametrize(
    ("algorithm", "start", "kind", "message"),
    [
        (descent(jnp.square), np.nan, InputError, r"fixed\['w'\] holds nan"),
        (descent(jnp.log), 0.0, TrainingError, "learning rate is not the cause"),
        (descent(jnp.square, rate=1e9), 1.0, TrainingError, r"Try a lower learning rate\.$"),
        (descent(jnp.square, parts=5), 1.0, InputError, "12 rows cannot be cut into parts=5"),
    ],
)
def test_a_failure_names_its_cause(algorithm, start, kind, message):
    with pytest.raises(kind, match=message):
        fit(algorithm, X, {"w": np.float32(start)}, steps=8)


RECORDING = Algorithm(
    init=lambda state, fixed: state._replace(params=jnp.zeros(6)),
    step=lambda state, x, fixed: (state._replace(params=state.params.at[state.step].set(x[0])), {}),
    make_fixed=lambda batch: (),
)


@pytest.mark.slow
def test_the_same_data_resumes_as_jax_arrays():
    fit(RECORDING, np.ones(4, np.int64), steps=2, folder="run", stop_after=1)
    assert fit(RECORDING, jnp.ones(4, jnp.int32), steps=2, folder="run").finished


def ignoring_the_step():
    batches = (np.full(1 + (n > 2), max(n, 1.0)) for n in range(6))  # the first two are equal
    return lambda seed, step: next(batches)


def reading_the_step():
    batch_at = ignoring_the_step()
    return lambda seed, step: batch_at(0, step)


def noisy():
    return lambda seed, step: np.array([max(step, 1.0), np.random.default_rng().random()])


@pytest.mark.slow
@pytest.mark.parametrize("make", [ignoring_the_step, reading_the_step, noisy])
def test_an_impure_function_loses_no_batch_and_is_never_resumed(make, caplog):
    options = {"steps": 6, "evaluate_every": 6, "seeds": [3]}
    assert fit(RECORDING, make(), **options).weights[0].tolist() == [1, 1, 2, 3, 4, 5]
    assert not caplog.text
    paused = fit(RECORDING, make(), folder="run", stop_after=5, **options)
    assert paused.weights[0].tolist() == [1, 1, 2, 3, 4, 0] and "cannot be resumed" in caplog.text
    with pytest.raises(InputError, match="a resume would lose or repeat batches"):
        fit(RECORDING, make(), folder="run", **options)


def test_an_iterator_that_runs_dry_says_so():
    with pytest.raises(InputError, match="ran out of batches at step 6"):
        fit(RECORDING, ignoring_the_step(), steps=7, evaluate_every=7)


def test_a_function_may_reuse_its_array_and_a_cut_off_manifest_is_named(caplog):
    buffer = np.zeros(1)

    def refilled(seed, step):
        buffer[:] = step
        return buffer

    options = {"steps": 6, "evaluate_every": 6, "folder": "run"}
    assert fit(RECORDING, refilled, **options).weights[0].tolist() == [0, 1, 2, 3, 4, 5]
    assert not caplog.text
    for content in Path("run/fit.json").read_text()[:40], "{}":
        Path("run/fit.json").write_text(content)
        with pytest.raises(InputError, match=r"fit\.json is cut off"):
            fit(RECORDING, refilled, **options)


def test_ragged_sequences_are_told_to_pad():
    with pytest.raises(InputError, match="from 1 to 9 rows.*pad=True.*Buckets"):
        fit(classifier(), [np.zeros(length) for length in range(1, 10)], epochs=1)
