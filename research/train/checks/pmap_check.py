"""Refusing a step that `pmap` makes wrong, by comparing it with the step on the whole batch.

Under `pmap` a device sees only its own rows, and blank ones where the batch does not divide. No
rule can tell from outside whether a step allows for that, so it is tried on real batches. Under
`jit` a step means what it does on one device, and a batch that is too large for one still fits.
"""

import re
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, lru_cache, partial
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from wordlab.research import shards
from wordlab.research.errors import InputError, SplitBatchError
from wordlab.research.train.job import Job
from wordlab.research.train.members import blank_state, shapes, stack, unstack
from wordlab.research.train.precision import with_exact_products
from wordlab.research.train.sharding import Advance, Placement, on_host
from wordlab.research.train.state import Algorithm, TrainState, key_data

Arrays = dict[str, dict[str, np.ndarray]]
"""What a step gave: each field of the state and each metric, with its leaves by their paths."""

_NEXT_STEPS, _SECONDS = 10, 3.0
"""So many steps in a row are tried. Then other kinds of batch are sought for so long."""
_LATEST = 4
"""So many batches are tried again before each save of a user's training."""
_ROUNDING, _HALF_ROUNDING = 1e-5, 2e-3
_FIELDS = ("params", "opt_state", "extra")


class PmapCheck:
    """Raises `SplitBatchError` if a job's step, under `pmap`, differs from one device's."""

    def __init__(self, job: Job, placement: Placement) -> None:
        self._job, self._devices = job, placement.devices
        self._tried: dict[Hashable, list[tuple[int, ...]]] = {}
        """For each kind of batch, the shapes that it was tried with."""
        self._rounding = _ROUNDING
        self._latest: deque[PyTree] = deque(maxlen=_LATEST if job.own else 0)
        """The last batches of shapes that the trial is compiled for."""

    def require(self, step: int, batch: PyTree) -> None:
        """Call it before training on a batch. The first call also tries the steps to come."""
        if self._kind(batch) not in self._tried:
            ahead = () if self._tried else self._ahead(step)
            self._try(chain([(step, batch)], ahead))
        if shapes(batch) in self._tried.values():
            self._latest.append(batch)

    def require_now(self, state: TrainState) -> None:
        """Try a step from a state that training has reached, which may show a new fault."""
        state = state._replace(opt_state=jax.tree.map(_off_zero, state.opt_state))
        for batch in self._latest:
            self._compare(state, batch, " Earlier steps may differ, so use another folder.")

    @cached_property
    def _fixed(self) -> PyTree:
        return Placement(self._devices).layout(self._job.algorithm, 1).replicated(self._job.fixed)

    def _kind(self, batch: PyTree) -> Hashable:
        """How it divides. For a user's step, also in which arrays the devices get unequal numbers
        of zeros or of negative values, which is how rows are masked."""
        arrays = [np.asarray(x) for x in jax.tree.leaves(batch) if self._job.own and np.ndim(x)]
        uneven = (
            len({np.count_nonzero(part) for part in np.array_split(marked, len(self._devices))}) > 1
            for x in arrays
            for marked in (x == 0, x < 0)
        )
        return self._division(batch), *uneven

    def _division(self, batch: PyTree) -> frozenset[int]:
        """0 for arrays that divide, 1 for padded ones, and 2 where a part is only padding."""
        count, parts = len(self._devices), self._job.algorithm.parts
        rows = [shape[0] for shape in shapes(batch) if shape]
        blanks = [-n % (count * parts) for n in rows]
        return frozenset(
            (b > 0) + (b >= (n + b) // (count * parts)) for n, b in zip(rows, blanks, strict=True)
        )

    def _ahead(self, first: int) -> Iterator[tuple[int, PyTree]]:
        """The next steps and some later ones, which a schedule may change. A batch of a new shape
        must be compiled for, so it is tried only if it is of a new kind."""
        if getattr(self._job.batch_at, "sequential", False):
            return
        batch_at = partial(self._job.batch_at or (lambda *_: None), self._job.seeds[0])
        twice = (jax.tree.leaves(batch_at(first)) for _ in range(2))
        if not all(map(partial(np.array_equal, equal_nan=True), *twice)):
            return  # it is not pure, and would lose each batch that is asked for
        last = self._job.settings.steps - 1
        steps = {*range(first + 1, min(first + _NEXT_STEPS, last)), last // 10, last // 2, last}
        for step in sorted(steps):
            batch = batch_at(step)
            compiled = self._tried.get(self._kind(batch), shapes(batch)) == shapes(batch)
            yield step, batch if compiled else batch_at(first)
        end = time.monotonic() + _SECONDS
        for step in range(first + _NEXT_STEPS, last):
            if time.monotonic() > end:
                return
            if self._kind(batch := batch_at(step)) not in self._tried:
                yield step, batch

    def _try(self, trials: Iterator[tuple[int, PyTree]]) -> None:
        job, fixed = self._job, self._fixed
        init, whole, _ = _programs(job.algorithm, self._devices)
        hyper = jax.tree.map(np.float32, dict(job.settings.hyper))
        start = _without_zeros(on_host(init(np.uint32(job.seeds[0]), hyper, fixed)))
        counters = None
        for step, batch in trials:
            self._tried.setdefault(self._kind(batch), shapes(batch))
            if counters is None:
                after, _ = unstack(on_host(whole(start, batch, fixed)), 0)
                counters = jax.tree.map(_counts_steps, start, after)._replace(step=True)
                program = jax.make_jaxpr(job.algorithm.step)(start, batch, job.fixed)
                self._rounding = _HALF_ROUNDING if re.search(r"f16\[", str(program)) else _ROUNDING
            state = jax.tree.map(
                lambda c, x, n=step: x + x.dtype.type(n) if c else x, counters, start
            )
            self._compare(state, batch)

    def _compare(self, state: TrainState, batch: PyTree, advice: str = "") -> None:
        (_, whole, shared), fixed = _programs(self._job.algorithm, self._devices), self._fixed
        compare = partial(_differing, partial(whole, fixed=fixed), partial(shared, fixed=fixed))
        rng, rounding = np.random.default_rng(int(state.step)), self._rounding
        # A tie that rounding decides, as in a count of right answers, does not come again.
        others = (compare(_shaken(state, 0.01, rng), batch, rounding, rng) for _ in range(2))
        if (name := compare(state, batch, rounding, rng)) and all(others):
            finding = f"{name} would differ from one device's at step {state.step}"
            raise SplitBatchError(self._refusal(finding, batch) + advice)

    def _refusal(self, finding: str, batch: PyTree) -> str:
        rows = sorted({shape[0] for shape in shapes(batch) if shape})
        message = (
            f"Under pmap, {finding}. Each of the {len(self._devices)} devices computes only its"
            " own rows, which is wrong for a loss that couples rows, for random numbers drawn for"
            " each row, and for a step that does not join the devices' parts."
        )
        if len(rows) > 1:
            message += f" Every array of a batch is divided, though they have {rows} rows."
        elif any(self._division(batch)):
            multiple = len(self._devices) * self._job.algorithm.parts
            message += (
                f" This batch of {rows[0]} rows is also padded with zeros to a multiple of"
                f" {multiple}, and those must count for nothing."
            )
        return f"{message} {_REMEDY}"


_REMEDY = (
    'Use parallel="jit", where a step sees the whole batch; or join the parts with psum, pmean or'
    " all_gather from wordlab.train."
)


@lru_cache(maxsize=2)
def _programs(
    algorithm: Algorithm, devices: tuple[jax.Device, ...]
) -> tuple[Callable[..., PyTree], ...]:
    """The initialisation; a step on the whole batch; and one under `pmap`, which gives the least
    and the greatest of the devices' results. A step's results have a member axis."""

    def step(donated: None, state: TrainState, batch: PyTree, fixed: Any) -> PyTree:
        after, metrics = with_exact_products(algorithm.step)(state, unstack(batch, (0, 0)), fixed)
        means = {name: jnp.float32(total) / count for name, (total, count) in metrics.items()}
        return jax.tree.map(lambda x: jnp.asarray(x)[None], (after, means))

    def extremes(*arguments: PyTree) -> PyTree:
        results = jax.tree.map(_as_numbers, step(*arguments))
        return jax.lax.pmin(results, shards.AXIS), jax.lax.pmax(results, shards.AXIS)

    def call(advance: Advance, state: TrainState, batch: PyTree, fixed: Any) -> PyTree:
        return advance(None, state, stack([stack([batch])]), fixed)

    jit, pmap = (Placement(devices, parallel).layout(algorithm, 1) for parallel in ("jit", "pmap"))
    return (
        jit.jit(lambda seed, hyper, fixed: algorithm.init(blank_state(seed, hyper), fixed)),
        partial(call, jit.compile_advance(step)),
        partial(call, pmap.compile_advance(extremes)),
    )


def _as_numbers(x: Any) -> Any:
    """In float32, with infinity for NaN, which a maximum may drop."""
    xp = np if isinstance(x, np.ndarray | np.generic) else jnp
    x = key_data(x)
    x = (x.real + x.imag if xp.iscomplexobj(x) else x).astype(np.float32)
    return xp.where(xp.isnan(x), np.float32(np.inf), x)


def _is_float(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic) and jnp.issubdtype(x.dtype, jnp.floating)


def _counts_steps(before: Any, after: Any) -> bool:
    """Whether a leaf is a counter, such as the one that an optimiser's schedule reads."""
    return before.shape == () and jnp.issubdtype(before.dtype, jnp.integer) and after == before + 1


def _without_zeros(state: TrainState) -> TrainState:
    """Weights that start at zero would hide a fault. And without second moments, Adam blows the
    rounding of a zero gradient up to a whole step."""
    rng = np.random.default_rng(0)

    def filled(size: float, signed: bool, x: Any) -> Any:
        if not _is_float(x) or x.any():
            return x
        draws = rng.random(x.shape, np.float32)
        return np.asarray(size * (draws - 0.5 if signed and x.ndim > 1 else draws + 0.5), x.dtype)

    return state._replace(
        params=jax.tree.map(partial(filled, 0.1, True), state.params),
        opt_state=jax.tree.map(partial(filled, 1e-6, False), state.opt_state),
        extra=jax.tree.map(partial(filled, 1e-2, False), state.extra),
    )


def _off_zero(x: Any) -> Any:
    """Second moments that hold only rounding are as bad as none."""
    return np.maximum(x, x.dtype.type(1e-6)) if _is_float(x) and (x >= 0).all() else x


def _shaken(tree: PyTree, share: float, rng: np.random.Generator) -> PyTree:
    """Move each number by up to a share of itself. Whole ones, which may be labels, stay."""

    def shake(x: Any) -> Any:
        if not _is_float(x):
            return x
        factor = 1 + share * (2 * rng.random(x.shape, np.float32) - 1)
        return np.where(x == np.round(x), x, x * factor).astype(x.dtype)

    return jax.tree.map(shake, tree)


def _named(state: TrainState, means: dict[str, Any]) -> Arrays:
    groups = {f"state.{field}": getattr(state, field) for field in _FIELDS}
    groups |= {f"the metric {name}": mean for name, mean in means.items()}
    return {
        group: {
            group + jax.tree_util.keystr(path): np.ravel(_as_numbers(leaf))
            for path, leaf in jax.tree.leaves_with_path(tree)
        }
        for group, tree in groups.items()
    }


@np.errstate(invalid="ignore", over="ignore")
def _differing(
    whole: Callable[..., PyTree],
    shared: Callable[..., PyTree],
    state: TrainState,
    batch: PyTree,
    rounding: float,
    rng: np.random.Generator,
) -> str | None:
    """The name of a result in which some device differs from the whole step, beyond rounding."""

    def stepped(state: TrainState, batch: PyTree) -> tuple[Arrays, Arrays]:
        after, before = _named(*on_host(whole(state, batch))), _named(state, {})
        changes = jax.tree.map(np.copy, after)
        changes |= jax.tree.map(np.subtract, {group: after[group] for group in before}, before)
        return after, jax.tree.map(lambda x: np.where(np.isfinite(x), x, 0), changes)

    wanted, changes = stepped(state, batch)
    try:
        least, greatest = (_named(*results) for results in on_host(shared(state, batch)))
    except InputError:
        raise
    except (TypeError, ValueError, IndexError, AssertionError) as failure:
        cause = str(failure).partition("\n")[0].rstrip(".")
        return f"the step fails ({cause}), so its result"

    shaken: list[Arrays] = []
    for group, leaves in reversed(wanted.items()):
        moved = {name: max(np.count_nonzero(x), 1) for name, x in changes[group].items()}
        sizes = {name: abs(x).sum() for name, x in changes[group].items()}
        fractional = [name for name, x in changes[group].items() if (x != np.round(x)).any()]
        largest = np.max([sizes[name] / moved[name] for name in fractional], initial=0)
        # In half precision, a small sum of terms that cancel may be all rounding.
        slack = rounding * sum(sizes[name] for name in fractional) * (rounding == _HALF_ROUNDING)
        for name, value in leaves.items():
            low, high = least[group][name], greatest[group][name]
            if low.shape != value.shape:
                return name
            from_whole, from_each_other = (
                np.maximum(gap - 3e-7 * abs(value), 0).sum(where=np.isfinite(value))
                for gap in (np.maximum(high - value, value - low), high - low)
            )
            error = max(from_whole - slack, from_each_other)
            allowed = rounding * (10 * sizes[name] + largest * moved[name])
            if error > allowed:  # some steps magnify rounding, so see how much this one does
                given = (_shaken((state, batch), rounding, rng) for _ in range(2))
                shaken = shaken or [stepped(*arguments)[1] for arguments in given]
                noise = max(abs(x[group][name] - changes[group][name]).sum() for x in shaken)
                if error > allowed + 5 * noise:
                    return name
    return None
