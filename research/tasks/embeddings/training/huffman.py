"""The Huffman tree of a vocabulary, in which common words have short paths."""

import heapq
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int


def huffman_paths(
    counts: Sequence[int],
) -> tuple[Int[np.ndarray, "words depth"], Int[np.ndarray, "words depth"]]:
    """The inner nodes above each word, and the turn taken at each: 1 or -1, and 0 past the root."""
    words = len(counts)
    root = 2 * words - 2
    parent, turn = np.full(root + 1, root, np.int32), np.zeros(root + 1, np.int8)
    heap = [(count, word) for word, count in enumerate(counts)]
    heapq.heapify(heap)
    for node in range(words, root + 1):
        (light, left), (heavy, right) = heapq.heappop(heap), heapq.heappop(heap)
        parent[left], turn[left], parent[right], turn[right] = node, 1, node, -1
        heapq.heappush(heap, (light + heavy, node))

    nodes, turns = [], []
    below: np.ndarray = np.arange(words)
    while (below != root).any():
        turns.append(turn[below])
        below = parent[below]
        nodes.append(below - words)
    return np.stack(nodes, axis=1), np.stack(turns, axis=1)
