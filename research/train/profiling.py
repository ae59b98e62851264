"""A trace of a few chunks, for Perfetto or TensorBoard."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import jax

_FIRST, _CHUNKS = 1, 10
"""Chunk 0 is left out, as it is mostly compiling."""


@contextmanager
def profiled(folder: Path | None) -> Iterator[Callable[[], None]]:
    """Gives a function to call before each chunk. Without a folder, that does nothing."""
    chunks = itertools.count()

    def tick() -> None:
        chunk = next(chunks)
        if folder and chunk == _FIRST:
            options = jax.profiler.ProfileOptions()
            options.python_tracer_level = 0
            trace = jax.profiler.trace(folder, create_perfetto_trace=True, profiler_options=options)
            open_trace.enter_context(trace)
        elif chunk == _FIRST + _CHUNKS:
            open_trace.close()

    with ExitStack() as open_trace:
        yield tick
