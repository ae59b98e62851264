"""scikit-learn's label spreading on `POINTS.npz SEARCH`: its own exact neighbours, or faiss's.

faiss gets wordlab's settings: an inverted file of 1.5 √n cells, of which a point visits 16.
"""

import json
import sys
import time

import faiss
import numpy as np
from scipy import sparse
from sklearn.semi_supervised import LabelSpreading

NEIGHBORS = 10


def approximate_graph(points: np.ndarray, _: np.ndarray) -> sparse.csr_matrix:
    points = points.astype(np.float32)
    size, cells = points.shape[1], int(1.5 * len(points) ** 0.5)
    index = faiss.IndexIVFFlat(faiss.IndexFlatL2(size), size, cells)
    index.cp.niter, index.cp.max_points_per_centroid, index.nprobe = 4, 32, 16
    index.cp.min_points_per_centroid = 1
    index.train(points)
    index.add(points)
    ids = index.search(points, NEIGHBORS + 1)[1][:, 1:].ravel()
    starts = np.arange(0, len(ids) + 1, NEIGHBORS)
    links = sparse.csr_matrix((np.ones(len(ids)), ids, starts), (len(points), len(points)))
    return links + links.T


def main(path: str, search: str) -> None:
    data = dict(np.load(path))
    kernel = "knn" if search == "exact" else approximate_graph
    model = LabelSpreading(kernel, n_neighbors=NEIGHBORS, alpha=0.9, max_iter=1000, n_jobs=-1)
    started = time.perf_counter()
    model.fit(data["x"], data["y"])
    seconds = time.perf_counter() - started
    accuracy = np.mean((model.transduction_ == data["truth"])[data["y"] < 0])
    print(json.dumps({"seconds": seconds, "accuracy": accuracy}))


if __name__ == "__main__":
    main(*sys.argv[1:])
