import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

from wordlab.research.tasks.labelling.learning.blocks import BlockedMatrix


@pytest.mark.parametrize("density", [0, 0.5])
@pytest.mark.parametrize("padding", [(), (64, (8, 6))])
def test_products_are_those_of_the_dense_matrix(density, padding):
    rng = np.random.default_rng(0)
    dense = rng.random((7, 5), np.float32) * (rng.random((7, 5)) < density)
    blocked = BlockedMatrix.of(sparse.csr_array(dense), 4, *padding)
    dense = np.pad(dense, (0, 1 if padding else 0))
    for ours, theirs in ((blocked, dense), (blocked.T, dense.T)):
        other = rng.random((theirs.shape[1], 3), np.float32)
        np.testing.assert_allclose(ours.dot(jnp.asarray(other)), theirs @ other, rtol=1e-5)
