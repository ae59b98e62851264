import jax
import numpy as np
import pytest

from wordlab.models import QNetwork
from wordlab.research.models.q_network import patches


@pytest.mark.parametrize("stride", [1, 2])
def test_a_product_with_the_patches_is_a_convolution(stride):
    rng = np.random.default_rng(0)
    images, kernel = rng.normal(size=(2, 8, 7, 3)), rng.normal(size=(3, 3, 3, 5))
    wanted = jax.lax.conv_general_dilated(
        images, kernel, (stride, stride), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    np.testing.assert_allclose(patches(images, stride) @ kernel.reshape(-1, 5), wanted, atol=1e-4)


def test_a_large_image_is_shrunk_before_the_dense_layer():
    images = np.zeros((2, 3, 84, 84, 1), "f")
    values, variables = jax.eval_shape(
        QNetwork(4, filters=8).init_with_output, jax.random.key(0), images
    )
    assert values.shape == (2, 3, 4)
    assert variables["params"]["hidden_0"]["kernel"].shape[0] == 7 * 7 * 8
