import jax
import jax.numpy as jnp
import numpy as np
import pytest

from wordlab.models import Doc2Vec, Word2Vec

WORDS = np.arange(2 * 3 * 8).reshape(2, 3, 8) % 7
BLOCKS = WORDS, np.zeros_like(WORDS), WORDS[..., :2]


@pytest.mark.parametrize("module", [Word2Vec(7, 4, 2, "cbow"), Doc2Vec(7, 7, 4, 2, "dm-mean")])
def test_flax_conventions(module):
    half = module.clone(dtype=jnp.bfloat16)

    @jax.jit
    def everything():
        variables = jax.tree.map(lambda x: x + 0.5, half.init(jax.random.key(0), WORDS))
        parts = jax.vmap(lambda *x: module.apply(variables, *x, method="loss"))(*BLOCKS)
        loss = jax.value_and_grad(lambda v: half.apply(v, *BLOCKS, method="loss")[0])(variables)
        return half.apply(variables, WORDS), parts[0], *loss

    vectors, parts, loss, gradients = everything()
    assert (vectors.shape, vectors.dtype) == ((2, 3, 8, 4), jnp.bfloat16)
    assert loss.dtype == jnp.float32 and float(loss) == pytest.approx(float(parts.sum()), rel=0.02)
    assert gradients["params"].keys() == module.shapes().keys()
    assert all(g.dtype == jnp.float32 and g.any() for g in gradients["params"].values())
    with pytest.raises(ValueError, match="same shape"):
        module.apply(gradients, WORDS, WORDS[0], WORDS, method="loss")


@pytest.mark.parametrize("module", [Word2Vec(7, 4, 2, "cbow"), Doc2Vec(7, 7, 4, 2, "dbow-words")])
def test_the_loss_has_a_jvp_that_agrees_with_its_gradient(module, random_variables):
    def loss(variables):
        return module.apply(variables, *BLOCKS, method="loss")[0]

    variables = random_variables(module, WORDS)
    slope, grads = jax.jit(lambda v: (jax.jvp(loss, (v,), (v,))[1], jax.grad(loss)(v)))(variables)
    products = jax.tree.leaves(jax.tree.map(np.vdot, grads, variables))
    assert slope != 0 and float(slope) == pytest.approx(sum(products), rel=1e-4)
