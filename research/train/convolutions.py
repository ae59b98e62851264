"""Finding the steps that must stay out of a compiled loop.

On the CPU, XLA gives a convolution its fast layout only outside loops. Inside one, the gradient of
`nn.Conv` takes some twenty times as long.
"""

from typing import Any

import jax


def convolves(jaxpr: Any) -> bool:
    """Whether a traced program has a convolution, at any depth."""
    return any(
        equation.primitive.name == "conv_general_dilated"
        or any(convolves(x) for x in jax.tree.leaves(equation.params) if hasattr(x, "eqns"))
        for equation in jaxpr.eqns
    )
