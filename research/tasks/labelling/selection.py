"""The rows to label next."""

import numpy as np

from wordlab.research.data.io.tables import Table
from wordlab.research.tasks.labelling.dataset import Dataset
from wordlab.research.tasks.labelling.features import Scores
from wordlab.research.tasks.labelling.space import Space


def review_rows(
    dataset: Dataset, space: Space, probabilities: Scores, size: int, random_share: float, seed: int
) -> Table:
    """Unlabelled rows in random order, each text once."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(dataset.of_row >= 0))
    rows = rows[~dataset.labels.known[dataset.of_row[rows]]]
    rows = rows[np.sort(np.unique(dataset.of_row[rows], return_index=True)[1])][:size].tolist()
    cells = [[row + 1, dataset.rows[row], "", "random"] for row in rows]
    return Table("", ["row", "text", "label", "drawn"], cells)
