import numpy as np

from wordlab.research.tasks.embeddings.training.huffman import huffman_paths


def test_code_lengths_match_the_textbook_example():
    _, turns = huffman_paths([45, 16, 13, 12, 9, 5])  # Cormen et al., section 16.3
    assert np.count_nonzero(turns, axis=1).tolist() == [1, 3, 3, 3, 4, 4]


def test_the_paths_make_a_distribution_whatever_the_scores():
    rng = np.random.default_rng(0)
    nodes, turns = huffman_paths(rng.zipf(1.5, 200).tolist())
    chances = 1 / (1 + np.exp(-turns * rng.normal(size=199)[nodes]))
    assert np.isclose(np.prod(chances, axis=1, where=turns != 0).sum(), 1)
