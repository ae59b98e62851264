"""The settings of label spreading on a table."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from wordlab.research.algorithms.neighbors import Search
from wordlab.research.algorithms.propagation import Method
from wordlab.research.runs.config import Count, Positive, RunConfig
from wordlab.research.tasks.spreading.points import PointSource


@dataclass(frozen=True, kw_only=True)
class SpreadingConfig(RunConfig):
    SOURCES: ClassVar[tuple[str, ...]] = ("data",)
    CAN_SHARD: ClassVar[bool] = False

    data: str = "digits"
    """A numeric table whose unknown labels are blank; an .npz with x and y, where -1 is unknown;
    or the built-in digits or moons."""
    label_column: str = "label"
    """The column that holds the labels, in any letter case."""
    truth_column: str | None = None
    """A column, or an array of the .npz, with true labels that serve only to measure accuracy."""
    ignore_columns: tuple[str, ...] = ()
    """Columns that are not features. They stay in the output."""
    encoding: str | None = None
    """The table's text encoding; by default it is detected."""
    sheet: str | None = None
    """The sheet of a workbook; by default the visible one that has the columns."""
    labels_per_class: Count | None = None
    """Hide all but this many labels of each class, drawn by --data-seed, and measure accuracy on
    the hidden ones. Built-in data keeps 5."""
    standardize: bool = False
    """Whether each feature is divided by its standard deviation."""
    method: Method = "spreading"
    """Spreading can overrule a label, propagation keeps them all, poisson suits very few."""
    kernel: Literal["knn", "rbf"] = "knn"
    """A sparse graph of nearest neighbours, or a dense kernel for up to 10,000 rows."""
    neighbors: Count = 10
    """How many nearest rows each row links to."""
    width: Positive | None = None
    """The σ of the weights exp(-d²/σ²); by default, half the distance to a row's last neighbour."""
    search: Search = "auto"
    """How neighbours are found; auto is exact up to 20,000 rows."""
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.9
    """In spreading, the share of a row's score that comes from its neighbours."""
    tolerance: Positive = 1e-8
    """Stop when no row's residual is more than this share of its scores."""
    max_steps: Count = 10_000
    """Stop here, with a warning, even without convergence."""
    save_every: Count = 500
    """Steps between checkpoints."""

    def source(self) -> PointSource:
        columns = (self.label_column, self.truth_column, self.ignore_columns)
        return PointSource(self.data, *columns, self.encoding, self.sheet)
