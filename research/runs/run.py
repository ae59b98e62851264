"""What an experiment trains through, and what it hands back. The harness implements `Run`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Unpack

if TYPE_CHECKING:  # so that --predict need not import the loop
    from os import PathLike

    import jax
    from jaxtyping import PyTree

    from wordlab.research.reporting.page import Section
    from wordlab.research.train.clock import Clock
    from wordlab.research.train.job import BatchAt, Fitted, OnEvaluate, OnRecord, Settings
    from wordlab.research.train.options import Options
    from wordlab.research.train.sharding import Parallel, Placement
    from wordlab.research.train.state import Algorithm

Result = dict[str, Any]
"""The content of `result.json`, and under `out` the run folder."""


@dataclass(frozen=True)
class Outcome:
    """What an experiment has to show when its training is over.

    Attributes:
        members: The metrics of each of `Run.seeds`. A sweep ranks by the first named
            `validation_…`.
        sections: The report's own part; by default the metrics and their curves. Notes, seeds,
            times and the command are added to it.
    """

    members: Sequence[Mapping[str, float]]
    sections: Sequence[Section] = ()


class Run(Protocol):
    """The training loop, bound to one run's folder, seeds and pauses.

    Attributes:
        folder: Where the experiment writes its output files.
        clock: Times the run. Work within `clock.training()` counts as training.
        placement: The devices that the run trains on.
        swept: Whether a sweep will rank this run, for validation that is otherwise not worth its
            time.
    """

    folder: Path
    clock: Clock
    placement: Placement
    swept: bool

    @property
    def seeds(self) -> list[int]:
        """The seeds that have not failed. The first is the one that predicts."""

    def fit(
        self,
        algorithm: Algorithm,
        data: BatchAt | PyTree = None,
        fixed: Any = None,
        settings: Settings | None = None,
        stage: str = "",
        seeds: Sequence[int] | None = None,
        *,
        folder: None = None,
        devices: Sequence[jax.Device] = (),
        parallel: Parallel | None = None,
        shard: bool | None = None,
        remat: bool | None = None,
        stop_after: int | None = None,
        on_record: OnRecord | None = None,
        on_evaluate: OnEvaluate | None = None,
        progress: bool = True,
        backup: str | PathLike[str] | None = None,
        backup_minutes: float | None = None,
        **options: Unpack[Options],
    ) -> Fitted:
        """Train to the end, or else leave the experiment and pause the run.

        Args:
            algorithm: The learning rule.
            data: Arrays with a row for each example, a function `(seed, step) -> batch`, or a Grain
                dataset of batches.
            fixed: Arrays that every step is given, and none changes.
            settings: The loop's settings, in place of `options`.
            stage: In a pipeline, this call's name, which gets a subfolder. Steps count on across
                stages, and a resume finds the finished ones done.
            seeds: In place of the run's own.
            folder: It is the run's, which `--out` sets.
            devices: In place of the run's own.
            parallel: "jit" or "pmap", in place of `--parallel`.
            shard: Whether to split the weights over the devices, in place of `--shard`.
            remat: Whether to recompute each layer in the backward pass, in place of `--remat`.
            stop_after: Pause the run at this step of this call, unless `--stop-after` comes first.
            on_record: Called with each record of the history.
            on_evaluate: Called with each seed's record and variables at each evaluation.
            progress: Whether to show the bar.
            backup: It is the run's, which `--backup` sets.
            backup_minutes: It is the run's, which `--backup-minutes` sets.
            **options: As for `wordlab.train.fit`, such as `steps` and `evaluate`.
        """

    def fail(self, failures: Mapping[int, str]) -> None:
        """Leave some seeds out of the result, each with the cause."""

    def remember(self, name: str, make: Callable[[], Any]) -> Any:
        """The content of a JSON file in the run folder, made now unless a resume finds it there."""

    def keep_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        """Store what prediction needs beside the weights, as an `.npz` file."""

    def keep_weights(self, weights: PyTree, stage: str) -> None:
        """Store weights that no loop trained here, as those of a stage."""

    def progress(self, title: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        """A progress bar for work outside the loop. Call what it gives with the count so far."""
