"""What one command fixes for all that it trains: the devices, the hosts, and when to pause."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import jax

from wordlab.experiments.harness import terminal
from wordlab.research.errors import InputError, SplitBatchError, TrainingError
from wordlab.research.runs.config import RunConfig, flag
from wordlab.research.train import devices, hosts
from wordlab.research.train.ensemble import Ensemble
from wordlab.research.train.history import Record
from wordlab.research.train.job import Fitted, Job
from wordlab.research.train.loop import Control, train
from wordlab.research.train.profiling import profiled
from wordlab.research.train.progress import training_bar
from wordlab.research.train.sharding import Placement
from wordlab.research.train.signals import deferred

_SIZES = (
    *("batch_size", "batch_tokens", "max_length", "window", "replay_size", "neighbors"),
    *("max_vocabulary", "max_terms", "vector_size", "hidden_size", "width", "layers", "seeds"),
)
"""The settings that memory grows with."""


class FitCall(NamedTuple):
    """The arguments of one call to `Run.fit`."""

    job: Job
    title: str
    stop_after: int | None
    on_save: Callable[[], object]
    placement: Placement
    progress: bool
    by_flag: bool
    """Whether `--parallel` chose the placement, and not an argument."""


@dataclass
class Invocation:
    """What one command fixes for everything that it trains."""

    placement: Placement
    started: float
    deadline: float
    profile: bool
    notes: list[str]
    signals: list[int] = field(default_factory=list)
    on_save: Callable[[Callable[[], None]], None] = field(default=lambda wait: None)
    """Called at each checkpoint, with a function that waits until that is on disk."""

    def should_pause(self) -> bool:
        return bool(self.signals) or time.time() >= self.deadline

    def train(self, calls: Sequence[FitCall], width: int | None = None) -> list[Fitted]:
        """The loop, with a progress bar, the profiler, and pauses for signals and the deadline."""
        first = calls[0]
        stops = [call.stop_after for call in calls if call.stop_after is not None]
        traced = first.job.folder / "profile" if self.profile and first.job.folder else None
        bar = training_bar(first.title, first.job.settings) if first.progress else nullcontext()
        with (
            deferred((signal.SIGINT, signal.SIGTERM), self.signals),
            devices.first_as_default(first.placement.devices),
            bar as show,
            profiled(traced) as tick,
        ):

            def on_progress(step: int, history: Sequence[Record]) -> None:
                tick()
                if show:
                    show(step, history)

            def on_save(wait: Callable[[], None]) -> None:
                for call in calls:
                    call.on_save()
                self.on_save(wait)

            control = Control(
                stop_after=min(stops, default=None),
                should_pause=hosts.polled(self.should_pause),
                on_progress=on_progress,
                on_save=on_save,
            )
            ensemble = Ensemble([call.job for call in calls], first.placement, width)
            try:
                return train(ensemble, control)
            except SplitBatchError as error:
                raise (error.with_flags() if first.by_flag else error) from None


def join_hosts(config: RunConfig) -> None:
    """Wait for the other hosts, if there are any and they have not joined already."""
    given = config.coordinator, config.hosts, config.host_id
    if not any(value is not None for value in given):
        return
    if given != (hosts.AUTO, None, None) and (
        None in given or not (config.coordinator or "").rpartition(":")[2].isdecimal()
    ):
        raise InputError(
            "Several hosts need --coordinator HOST:PORT, --hosts and --host-id, or on a TPU pod or"
            " under Slurm just --coordinator auto."
        )
    if (config.host_id or 0) >= (config.hosts or 1):
        raise InputError(f"--host-id counts from 0, so it must be below --hosts {config.hosts}.")
    if config.parallel == "pmap":
        raise InputError("--parallel pmap serves one host. Leave it out for several.")

    def give_up() -> None:
        """JAX's own time limit aborts the process with a stack trace, so this one comes first."""
        print(
            f"error: Not every host joined {config.coordinator} within {config.join_seconds}"
            " seconds. Start the same command on each, with its own --host-id, and check that all"
            " can reach that address. --join-seconds waits longer.",
            file=sys.stderr, flush=True,
        )  # fmt: skip
        os._exit(2)

    (timer := threading.Timer(config.join_seconds, give_up)).start()
    try:
        hosts.initialize(
            str(config.coordinator), config.hosts, config.host_id, config.join_seconds + 30
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Could not join the other hosts: {error} Check --coordinator, and that nothing has"
            " used JAX in this process before."
        ) from error
    finally:
        timer.cancel()


def _out_of_memory(config: RunConfig) -> InputError:
    settings = config.settings()
    remedies = [f"lower {', '.join(flag(name) for name in _SIZES if settings.get(name))}"]
    remedies += ["raise --accumulate"] * ("accumulate" in settings)
    layered = config.CAN_SHARD and "layers" in settings and "remat" not in settings
    remedies += ["give --remat"] * (layered and not config.remat)
    several = len(devices.available(config.device)) > 1 and config.CAN_SHARD
    remedies += ["give --shard"] * (several and "shard" not in settings and not config.shard)
    remedies += ["give --members turns"] * bool(config.seeds > 1 or config.sweep)
    return InputError(f"The device ran out of memory. To need less, {'; or '.join(remedies)}.")


@contextmanager
def invoked(config: RunConfig) -> Iterator[Invocation]:
    started = time.time()
    minutes = float("inf") if config.max_minutes is None else config.max_minutes
    shard = config.splits_weights()
    config.recomputes_layers()
    join_hosts(config)
    with terminal.notes() as notes, devices.using(config.device) as found:
        placement = Placement(found, config.parallel, members=config.members, shard=shard)
        try:
            yield Invocation(placement, started, started + 60 * minutes, config.profile, notes)
        except (MemoryError, ValueError, jax.errors.JaxRuntimeError) as error:
            if devices.ran_out_of_memory(error):
                raise _out_of_memory(config) from error
            if hosts.is_connection_error(error):
                raise TrainingError(
                    "The connection to another host broke. The checkpoints are whole: start every"
                    " host again, with the same command."
                ) from error
            raise
