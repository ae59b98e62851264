import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.neighbors import NearestNeighbors

from wordlab.research.reporting.projection import project


def test_neighbours_on_the_map_are_of_one_cluster():
    x, cluster = make_blobs(500, 20, centers=8, random_state=0)
    rows, places = project(x, most=150)
    closest = NearestNeighbors(n_neighbors=1).fit(places).kneighbors()[1][:, 0]
    assert len(set(rows)) == 150 and (cluster[rows] == cluster[rows[closest]]).all()


@pytest.mark.parametrize("x", [np.ones((30, 4)), np.eye(3), np.ones((1, 5)), np.eye(4)[:, :1]])
def test_degenerate_points_have_finite_places(x):
    places = project(x)[1]
    assert places.shape == (len(x), 2) and np.isfinite(places).all()
