"""The history of a run: sums turned into records, in `metrics.jsonl` and for TensorBoard."""

import json
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from wordlab.research.errors import InputError
from wordlab.research.files import write_text
from wordlab.research.train import hosts

Record = dict[str, Any]
"""`step`, `seed`, and the mean of each metric since the record before."""

Totals = dict[str, list[float]]
"""A running sum and count for each metric."""


def add(
    totals: Totals, name: str, sums: Float[np.ndarray, "steps"], counts: Float[np.ndarray, "steps"]
) -> None:
    """Add steps one by one, in float64, so that how they were chunked changes no bit."""
    if name in ("step", "seed"):
        raise InputError(f"Every record has its own {name}. Give that metric another name.")
    before = totals.get(name, [0.0, 0.0])
    totals[name] = [
        float(np.cumsum(np.concatenate([[start], values], dtype=np.float64))[-1])
        for start, values in zip(before, (sums, counts), strict=True)
    ]


def means(totals: Totals) -> dict[str, float]:
    """Each metric's mean. One that counted nothing is left out."""
    return {name: total / count for name, (total, count) in sorted(totals.items()) if count}


def write_history(folder: Path, records: Sequence[Record]) -> None:
    write_text(folder / "metrics.jsonl", "".join(json.dumps(record) + "\n" for record in records))


def read_history(folder: Path) -> list[Record]:
    path = folder / "metrics.jsonl"
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


@contextmanager
def history_files(folder: Path | None, seeds: int) -> Iterator[Callable[[Sequence[Record]], None]]:
    """Mirror a list of records on disk. Whatever a killed run wrote beyond them is dropped."""
    if folder is None or not hosts.is_primary():
        yield lambda records: None
        return
    from tensorboardX.event_file_writer import EventsWriter  # here, as predicting needs none
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.summary import scalar

    written = 0

    def update(records: Sequence[Record]) -> None:
        nonlocal written
        write_history(folder, records)
        for record in records[written:]:
            suffix = f"/seed_{record['seed']}" if seeds > 1 else ""
            for name in sorted(record.keys() - {"step", "seed"}):
                value = scalar(name + suffix, record[name])
                board.write_event(Event(summary=value, step=record["step"], wall_time=time.time()))
        board.flush()
        written = len(records)

    shutil.rmtree(folder / "tensorboard", ignore_errors=True)
    (folder / "tensorboard").mkdir(parents=True)
    # SummaryWriter writes in a thread, whose errors, such as a full disk, would reach nobody.
    with closing(EventsWriter(str(folder.resolve() / "tensorboard/events"))) as board:
        yield update
