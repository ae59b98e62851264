"""Labels as a matrix, with a row for each point and a column for each class."""

import numpy as np
from jaxtyping import Float, Int

Labels = Float[np.ndarray, "points classes"]
"""A weight for each point and class. The row of a point without a label is zero."""


def one_hot(labels: Int[np.ndarray, "points"], classes: int) -> Labels:
    """-1 gives a row of zeros."""
    return (labels[:, None] == np.arange(classes)).astype(np.float32)
