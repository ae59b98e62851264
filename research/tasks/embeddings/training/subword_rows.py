"""Reading and updating words that are sums of rows: their own, and those of their n-grams.

A word has about 20 parts, and moving their rows is most of a step's work. So:

- Parts that occur in exactly the same words always take the same update, and share one row.
- A step visits the rows of each distinct word once, however often the word occurs.
- Words of like length are taken together, a tile at a time, so that little is padding.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.sparse import csr_array, eye_array, hstack

from wordlab.research.tasks.embeddings.ngrams import Ngrams, NgramVectors, Vectors, columns
from wordlab.research.tasks.embeddings.training.updates import clip_factor

_TILE = 64
_UNROLLED = 4
_NO_ROW = np.iinfo(np.int32).max

Tile = Float[Array, "tile size"]


class SubwordRows(NamedTuple):
    """The word of rank `r`, longest first, has the table's `rows[starts[r] : starts[r + 1]]`."""

    ranks: Int[Array, "words"]
    starts: Int[Array, "words+1"]
    rows: Int[Array, "entries"]
    copies: Float[Array, "entries"]
    """How many parts share each of `rows`."""
    sizes: Float[Array, "words"]
    """How many parts each word has."""
    overlaps: Float[Array, "words"]
    """How far each word's vector moves when a word drawn from the text moves by 1, on average."""

    def sums(
        self, table: Float[Array, "rows size"], words: Int[Array, "*batch"]
    ) -> Float[Array, "*batch size"]:
        """The sum of each word's parts."""
        ranks, places = self._distinct(words)

        def add(total: Tile, entries: Array, rows: Array) -> Tile:
            copies = self.copies.at[entries].get(mode="clip") * (rows != _NO_ROW)
            return total + copies[:, None] * table.at[rows].get(mode="clip")

        def tile(index: Array, sums: Array) -> Array:
            return sums.at[index].set(self._fold(add, jnp.zeros(sums.shape[1:]), ranks[index]))

        sums = jnp.zeros((*ranks.shape, table.shape[1]))
        sums = jax.lax.fori_loop(0, places.max() // _TILE + 1, tile, sums)
        return sums.reshape(ranks.size, -1)[places]

    def descend(
        self,
        table: Float[Array, "rows size"],
        words: Int[Array, "*batch"],
        gradients: Float[Array, "*batch size"],
        rate: Float[Array, ""],
    ) -> Float[Array, "rows size"]:
        """As `moves.descend`, where every part of a word takes the gradient of their sum.

        A word is also held back for what the step's other words do to the parts that it shares.
        """
        ranks, places = self._distinct(words)
        lengths = rate * jnp.linalg.norm(gradients, axis=-1)
        distances = jnp.zeros(ranks.size).at[places].add(lengths)[places]
        rates = rate * clip_factor(jnp.maximum(distances, self.overlaps[words] * lengths.sum()))
        moves = jnp.zeros((ranks.size, table.shape[1]))
        moves = moves.at[places].add(-rates[..., None] * gradients).reshape(*ranks.shape, -1)

        def tile(index: Array, table: Array) -> Array:
            steps = moves[index]

            def add(table: Array, entries: Array, rows: Array) -> Array:
                return table.at[rows].add(steps, mode="drop", wrap_negative_indices=False)

            return self._fold(add, table, ranks[index])

        return jax.lax.fori_loop(0, places.max() // _TILE + 1, tile, table)

    def _distinct(
        self, words: Int[Array, "*batch"]
    ) -> tuple[Int[Array, "tiles tile"], Int[Array, "*batch"]]:
        """The distinct words' ranks in rising order, and where each word stands among them.

        This is `jnp.unique`, whose sort of pairs is slow on a CPU.
        """
        ordered = jnp.sort(self.ranks[words].ravel(), stable=False)
        places = jnp.cumsum(jnp.diff(ordered, prepend=ordered[0]) > 0)
        ranks = jnp.full(-(-words.size // _TILE) * _TILE, len(self.ranks)).at[places].set(ordered)
        return ranks.reshape(-1, _TILE), jnp.searchsorted(ranks, self.ranks[words])

    def _fold(
        self,
        function: Callable[[Array, Int[Array, "tile"], Int[Array, "tile"]], Array],
        value: Array,
        ranks: Int[Array, "tile"],
    ) -> Array:
        """`value = function(value, entries, rows)` for the words' first rows, their second, ..."""
        starts, stops = self.starts[ranks], self.starts.at[ranks + 1].get(mode="clip")

        def some(index: Array, value: Array) -> Array:
            for offset in range(_UNROLLED):
                entries = starts + index * _UNROLLED + offset
                rows = jnp.where(entries < stops, self.rows.at[entries].get(mode="clip"), _NO_ROW)
                value = function(value, entries, rows)
            return value

        return jax.lax.fori_loop(0, -((starts - stops).min() // _UNROLLED), some, value)


class SubwordTable:
    """Which row of the trained table each part has. The parts are the words, then the buckets."""

    def __init__(self, ngrams: Ngrams, words: Sequence[str]) -> None:
        counts = ngrams.counts(words)
        self.ngrams, self.words, self.buckets = ngrams, words, np.unique(counts.indices)
        parts = hstack([eye_array(len(words)), columns(counts, self.buckets)], "csr", np.int64)
        # Equal columns have equal hashes. The sums wrap around, at 64 bits.
        hashes = parts.T @ np.random.default_rng(0).integers(2**63, size=len(words))
        _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        self._row_of = np.argsort(np.argsort(first))[inverse]
        self._copies, self._counts = np.bincount(self._row_of), parts[:, np.sort(first)]

    def __len__(self) -> int:
        return len(self._copies)

    def rows(self, frequencies: Float[np.ndarray, "words"]) -> SubwordRows:
        """For a text in which the words are this frequent, after subsampling."""
        counts, lengths = self._counts, self._counts.sum(axis=1)
        order = np.argsort(-lengths, kind="stable")
        ranked, sizes = counts[order], counts @ self._copies
        rows = np.repeat(ranked.indices, ranked.data)
        overlaps = counts @ (self._copies * (counts.T @ frequencies)) / sizes / frequencies.sum()
        return SubwordRows(
            *(jnp.int32(x) for x in (np.argsort(order), np.cumsum([0, *lengths[order]]), rows)),
            *(jnp.float32(x) for x in (self._copies[rows], sizes, overlaps)),
        )

    def packed(self, vectors: Vectors, ngrams: NgramVectors) -> Vectors:
        """The table that gives the words these vectors: each row is the mean of its parts."""
        parts = np.vstack([ngrams.word_rows(self.words, vectors), ngrams.of_buckets(self.buckets)])
        shares = (1 / self._copies[self._row_of]).astype(np.float32)
        return csr_array((shares, (self._row_of, np.arange(len(parts))))) @ parts

    def unpacked(
        self, table: Vectors, began: tuple[Vectors, NgramVectors] | None = None
    ) -> tuple[Vectors, NgramVectors]:
        """The vectors of the words and of the n-grams.

        Where training `began` from a `packed` table and its n-grams, each n-gram has moved from its
        own start as far as its row has.
        """
        buckets = self._row_of[len(self.words) :]
        vectors = table[buckets]
        if began:
            vectors += began[1].of_buckets(self.buckets) - began[0][buckets]
        sums = self._counts.astype(np.float32) @ (table * self._copies.astype(np.float32)[:, None])
        sizes = (self._counts @ self._copies).astype(np.float32)
        return sums / sizes[:, None], NgramVectors(self.ngrams, self.buckets, vectors)
