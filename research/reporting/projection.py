"""A two-dimensional map of a sample of points, for `plots.scatter_map`."""

import numpy as np
from jaxtyping import Float, Int
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits


def project(
    points: Float[np.ndarray, "points features"], most: int = 1000
) -> tuple[Int[np.ndarray, "shown"], Float[np.ndarray, "shown 2"]]:
    """The rows of a fixed random sample, in order, and their places on a t-SNE map.

    Points with one or two features keep them as their places.
    """
    rows = np.sort(np.random.default_rng(0).permutation(len(points))[:most])
    sample = np.asarray(points[rows], float)
    if sample.shape[1] > 2:
        sample = sample - sample[0]
        if not sample.any():
            return rows, sample[:, :2]
        sample = PCA(min(50, *sample.shape), random_state=0).fit_transform(sample / np.ptp(sample))
    if sample.shape[1] > 2 and len(np.unique(sample.round(9), axis=0)) >= 20:
        perplexity = min(15, len(rows) / 4)
        tsne = TSNE(perplexity=perplexity, max_iter=400, angle=0.8, random_state=0)
        with threadpool_limits(1):  # threads gain little here, and stall on a busy machine
            sample = tsne.fit_transform(sample)
    return rows, np.pad(sample, ((0, 0), (0, 1)))[:, :2]
