"""What every module promises: a plain init, any batch axes, a dtype, and shape errors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from wordlab import models
from wordlab.research.tasks.classification.network import NeuralClassifier, ProjectedTransformer
from wordlab.research.tasks.language.classifier import PoolingClassifier
from wordlab.research.tasks.language.networks import AwdLstm, CausalTransformer

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 3, 5, 4)).astype("f")
MASK = np.arange(5) < RNG.integers(1, 6, (2, 3, 1))
TOKENS = RNG.integers(1, 9, (2, 3, 5)) * MASK
LUONG = models.Attention(models.Concat(4), models.Predictive(2))
ATTENTIVE = NeuralClassifier(ProjectedTransformer(4, 2), 9, 9, 4, 3, "attention")

# Each module, its inputs, and whether it gives logits, which are always float32.
CASES = {
    "lstm": (models.Recurrent("lstm", 4), (X, MASK), False),
    "gru": (models.Recurrent("gru", 4, bidirectional=False), (X, MASK), False),
    "lstm cell": (nn.RNN(models.LSTMCell(4)), (X,), False),
    "cnn": (models.TextCNN(2, (2,)), (X, MASK), False),
    "attention": (models.Attention(models.Location(4)), (X[..., 0, :], X, MASK), False),
    "heads": (models.MultiHeadAttention(4, 2), (X, X, MASK[..., None, None, :]), False),
    "encoder": (models.TransformerEncoder(4, 2, positions="rotary"), (X, MASK), False),
    "bert": (models.Bert(models.BertConfig(9, 4, 2, 1)), (TOKENS, MASK), False),
    "transformer": (models.Transformer(9, 4, 2), (TOKENS, TOKENS), True),
    "lm": (models.CausalLM(9, 4, 2, kv_heads=1, rms_norm=True, gated=True), (TOKENS, MASK), True),
    "seq2seq": (models.Seq2Seq(9, 4, LUONG, "gru"), (TOKENS, TOKENS), True),
    "q": (models.QNetwork(2, 4, dueling=True), (X,), True),
    "classifier": (ATTENTIVE, (np.stack([TOKENS] * 2, axis=-1),), True),
    "ulmfit": (PoolingClassifier(AwdLstm(9, 4, 4, 1), 3), (TOKENS,), True),
    "causal": (CausalTransformer(9, 4, 2, 1, window=5), (TOKENS,), False),
}


def first_output(module):
    return lambda variables, *inputs: jax.tree.leaves(module.apply(variables, *inputs))[0]


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for value in jax.tree.leaves(dict(equation.params)):
            if hasattr(inner := getattr(value, "jaxpr", value), "eqns"):
                yield from equations(inner)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_two_batch_axes_give_what_none_gives(name, random_variables):
    module, inputs, _ = CASES[name]
    variables, apply = random_variables(module, *inputs), first_output(module)
    assert list(variables) == ["params"]
    whole, alone = jax.jit(lambda v, *x: (apply(v, *x), apply(v, *(part[1, 2] for part in x))))(
        variables, *inputs
    )
    assert whole.shape == (2, 3, *alone.shape)
    np.testing.assert_allclose(whole[1, 2], alone, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_in_bfloat16_only_products_and_activations_are_rounded(name):
    module, inputs, gives_logits = CASES[name]
    module = models.with_dtype(module, jnp.bfloat16)
    variables = jax.eval_shape(module.init, jax.random.key(0), *inputs)
    program = jax.make_jaxpr(first_output(module))(variables, *inputs)

    def read_by(*names):
        found = (e for e in equations(program.jaxpr) if e.primitive.name in names)
        return {value.aval.dtype.name for equation in found for value in equation.invars}

    assert {leaf.dtype.name for leaf in jax.tree.leaves(variables)} == {"float32"}
    assert read_by("dot_general") == {"bfloat16"}
    assert "bfloat16" not in read_by("exp", "logistic", "rsqrt", "reduce_sum")
    assert program.out_avals[0].dtype == (jnp.float32 if gives_logits else jnp.bfloat16)


@pytest.mark.parametrize("cell", [models.LSTMCell, models.GRUCell])
def test_carries_stay_in_float32(cell):
    rnn = nn.RNN(cell(4, dtype=jnp.bfloat16), return_carry=True)
    (carry, outputs), _ = jax.eval_shape(rnn.init_with_output, jax.random.key(0), X)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(carry)} == {"float32"}
    assert outputs.dtype == jnp.bfloat16


@pytest.mark.parametrize("name", ["lstm", "cnn", "attention", "heads", "encoder", "bert"])
@pytest.mark.parametrize("shape", [(3,), (1, 3), (3, 1), (3, 3, 3), (3, 1, 3, 1), (3, 3, 3, 3)])
def test_a_mask_that_would_broadcast_wrongly_is_refused(name, shape):
    """Three rows of three tokens, so that NumPy's rules would let each of these pass."""
    module, (*inputs, _), _ = CASES[name]
    inputs = [x[0] if x.shape == (2, 3, 4) else x[0, :, :3] for x in inputs]
    with pytest.raises(ValueError, match="mask has the shape"):
        jax.eval_shape(module.init, jax.random.key(0), *inputs, np.ones(shape, bool))


def test_a_padding_mask_is_no_attention_mask():
    x = X[0, :, :3]
    with pytest.raises(ValueError, match="make_attention_mask"):
        jax.eval_shape(models.MultiHeadAttention(4, 2).init, jax.random.key(0), x, x, x[..., 0])


@pytest.mark.parametrize(
    ("module", "inputs", "cause"),
    [
        (models.TransformerEncoder(4, 2), TOKENS, "Embed token ids"),
        (models.TransformerEncoder(4, 3), X, "multiple of 3 heads"),
        (models.TransformerEncoder(4, 4, positions="rotary"), X, "pairs of features"),
        (models.TransformerEncoder(4, 2, positions="rope"), X, "'rotary'"),
        (models.CausalLM(9, 8, 4, kv_heads=3), TOKENS, "multiple of 3 kv_heads"),
        (models.Recurrent("rnn", 4), X, "'lstm'"),
        (models.Recurrent("lstm"), X, "features"),
        (models.Recurrent(models.LSTMCell(4), 8), X, "features"),
        (models.Bert(models.BertConfig(9, 4, 2, 1, max_length=4)), TOKENS, "max_length"),
    ],
)
def test_a_mistake_is_named(module, inputs, cause):
    with pytest.raises(ValueError, match=cause):
        jax.eval_shape(module.init, jax.random.key(0), inputs)
