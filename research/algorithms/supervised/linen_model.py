"""A Flax Linen module as `supervised` uses it: pure functions of its variables."""

import logging
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

import flax.linen as nn
import jax
from flax.core import DenyList, unfreeze
from flax.errors import ModifyScopeVariableError
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, PRNGKeyArray, PyTree

from wordlab.research import shards
from wordlab.research.algorithms.supervised import sown
from wordlab.research.algorithms.supervised.variables import BoundLoss, Variables, overridden
from wordlab.research.train.state import Metrics

log = logging.getLogger(__name__)

_DOUBTFUL = (
    "%s/%s is sown with a reduce_fn, so it gathers over all steps, and the gradient depends on it."
    " If it is a penalty for one batch, sow it without reduce_fn. If it should last, make it a"
    " self.variable."
)


class LinenModel:
    """Its variables are those of `init` and `apply`: `params`, and the other collections."""

    def __init__(self, module: nn.Module, variables: Mapping[str, Any] | None) -> None:
        self._module, self._variables = module, variables
        self._warn_once = cache(log.warning)

    def given(self) -> Variables:
        """The variables to start from that are not drawn at random."""
        return unfreeze(dict(self._variables or {}))

    def split(self, variables: Variables) -> tuple[Variables, Variables]:
        """The weights, and all else."""
        return variables.get("params", {}), {k: v for k, v in variables.items() if k != "params"}

    def join(self, params: Variables, extra: Variables) -> Variables:
        return {"params": params, **extra}

    def init(self, loss: BoundLoss, key: PRNGKeyArray, given: Variables) -> Variables:
        fresh, kinds = self._initialised(loss, key)
        for name in (name for name in kinds if kinds[name] == "doubtful"):
            self._warn_once(_DOUBTFUL, *name)
        brief = [name for name in kinds if kinds[name] == "of one batch"]
        advice = 'Give it as `init` makes it, under "params".'
        return overridden(sown.without(brief, fresh), sown.without(brief, given), advice)

    def train(
        self, loss: BoundLoss, variables: Variables, key: PRNGKeyArray
    ) -> tuple[Array, tuple[Metrics, Variables]]:
        """The loss, its metrics, and the variables other than the weights afterwards."""
        with nn.intercept_methods(_statistics_of_all_devices):
            (value, metrics), updated = self._apply(loss, variables, key, True)
        before, after = flatten_dict(self.split(variables)[1]), flatten_dict(updated)
        return value, (metrics, unflatten_dict({k: after.get(k, v) for k, v in before.items()}))

    def evaluate(
        self, loss: BoundLoss, variables: Variables, key: PRNGKeyArray, on_example: BoundLoss
    ) -> Metrics:
        """`on_example` is the loss on a training batch, which shows what the module sows."""
        extra = self.split(variables)[1]
        kinds = self._initialised(on_example, key)[1] if extra else {}
        anew = {col for (col, _), kind in kinds.items() if kind in ("of one batch", "replaced")}
        try:
            return self._apply(loss, variables, key, False, sorted(extra.keys() - anew))[0][1]
        except ModifyScopeVariableError:  # it changes a variable in evaluation too, to no effect
            return self._apply(loss, variables, key, False)[0][1]

    def _apply(
        self,
        loss: BoundLoss,
        variables: Variables,
        key: PRNGKeyArray,
        train: bool,
        constant: Iterable[str] = (),
    ) -> tuple[tuple[Array, Metrics], Variables]:
        """The loss's results, and the collections that may change, as they are afterwards."""
        apply = nn.apply(loss, self._module, mutable=DenyList(("params", *constant)))
        return apply(variables, train, rngs=_rngs(key, train))

    def _initialised(
        self, loss: BoundLoss, key: PRNGKeyArray
    ) -> tuple[Variables, dict[sown.Name, sown.Kind]]:
        def loss_and_collections(variables: PyTree) -> tuple[Array, PyTree]:
            (value, _), updated = self._apply(loss, variables, key, True)
            return value, updated

        with sown.watching() as reduced:
            fresh: Any = nn.init(loss, self._module, mutable=True)(_rngs(key, True), True)
        return fresh, sown.kinds(reduced, loss_and_collections, fresh)


def _rngs(key: PRNGKeyArray, train: bool) -> dict[str, PRNGKeyArray]:
    """Flax draws from `params` for any stream that it is not given."""
    params, dropout = jax.random.split(key)
    return {"params": params, "dropout": dropout} if train else {"params": params}


def _statistics_of_all_devices(
    method: Callable[..., Any], args: Any, named: Any, context: Any
) -> Any:
    if isinstance(context.module, nn.BatchNorm) and shards.axis_size() > 1:
        object.__setattr__(context.module, "axis_name", shards.AXIS)  # of the bound copy
    return method(*args, **named)
