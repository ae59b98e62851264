"""Refusing a `monitor` that no evaluation will give, before the first step."""

from collections.abc import Callable

from jaxtyping import PyTree

from wordlab.research.errors import InputError
from wordlab.research.train.host_metrics import PREFIX, Evaluate, host_metrics
from wordlab.research.train.job import Job
from wordlab.research.train.stopping import Monitor
from wordlab.research.train.tracing import trace


def _spells_out(evaluate: Evaluate, name: str) -> bool:
    constants = repr(getattr(getattr(evaluate, "__code__", None), "co_consts", ()))
    return repr(name) in constants or repr(name.removeprefix(PREFIX)) in constants


def require_monitor(job: Job, first_variables: Callable[[], PyTree] | None) -> None:
    """Tracing gives the algorithm's metrics. The host's function may take minutes, so it is tried
    only if its code lacks the name, and not on a resume, which has no `first_variables`."""
    monitor, evaluate = job.settings.stopping.score, job.settings.evaluate
    if not isinstance(monitor, Monitor):
        return
    if (
        evaluate
        and monitor.name.startswith(PREFIX)
        and (not first_variables or _spells_out(evaluate, monitor.name))
    ):
        return
    try:
        _, training, validation = trace(job).out_info
        names = {name for metrics in (training, *validation) for name in metrics}
        if evaluate and first_variables and monitor.name not in names:
            names.update(host_metrics(evaluate, first_variables(), names))
    except InputError:
        raise
    except Exception:  # the loop reports a fault, unless it was only one of untrained weights
        return
    monitor.require_among(names)
