import jax
import numpy as np
import optax

from wordlab.research.algorithms.token_loss import cross_entropies


def test_losses_in_blocks_and_their_gradients_are_those_of_the_whole_softmax():
    rng = np.random.default_rng(0)
    features, table = (3 * rng.standard_normal(shape, "f") for shape in [(2, 3, 4), (2500, 4)])
    targets, weights = np.array([[0, 1023, 1024], [1500, 2048, 2499]]), rng.random((2, 3), "f")

    def whole(features, table, targets):
        return optax.softmax_cross_entropy_with_integer_labels(features @ table.T, targets)

    def results(losses):
        total = jax.value_and_grad(lambda *x: (weights * losses(*x, targets)).sum(), (0, 1))
        return jax.tree.leaves(jax.jit(total)(features, table))

    for ours, wanted in zip(results(cross_entropies), results(whole), strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=1e-4, atol=1e-5)
