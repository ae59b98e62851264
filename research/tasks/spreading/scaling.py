"""Putting features in a common unit."""

import numpy as np
from jaxtyping import Float


def standard_scales(x: Float[np.ndarray, "rows features"]) -> Float[np.ndarray, "features"]:
    """Each feature's standard deviation. One that varies only by rounding is not magnified."""
    spread = (x - x[0].astype(float)).std(axis=0)
    scales = np.where(spread > 0, spread, 1)
    for index in np.flatnonzero(spread > 0):
        if _is_rounding(column := x[:, index].astype(float)):
            scales[index] = max(np.abs(column).max(), 1)
    return scales


def _is_rounding(column: Float[np.ndarray, "rows"]) -> bool:
    size, width = np.abs(column).max(), np.ptp(column)
    if size < 1e-12 and not (column * 2.0**64 % 1).any():  # 0.3 - 0.2 - 0.1 leaves a few last bits
        return True
    if width < 3e-7 * size and (column % 1).any() and len(np.unique(column)) <= 4:
        return True  # 0.3 after a passage through float32; timestamps take more values
    return width < 1e-14 * size
