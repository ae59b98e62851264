"""Where an experiment's `run` begins."""

import logging
import signal
from collections.abc import Callable
from typing import TypeVar

from wordlab.experiments.harness.folder import AnyConfig
from wordlab.experiments.harness.invocation import invoked
from wordlab.experiments.harness.lifecycle import Experiment, Fingerprinted, execute
from wordlab.experiments.harness.sweep import swept
from wordlab.research.runs.run import Outcome, Result, Run

log = logging.getLogger(__name__)

Data = TypeVar("Data", bound=Fingerprinted)


def launch(
    config: AnyConfig,
    read: Callable[[AnyConfig], Data],
    train: Callable[[AnyConfig, Data, Run], Outcome],
) -> Result:
    """Run an experiment. `read` loads and checks its inputs before anything is written."""
    experiment = Experiment(read, train)
    with invoked(config) as invocation:
        result, outcome = execute(
            config, swept(experiment) if config.sweep else experiment, invocation
        )
        if result["status"] == "paused":
            log.info("Paused at step %d. Go on with --resume %s", result["step"], result["out"])
        elif not outcome:
            log.info("%s is already finished.", result["out"])
    for number in invocation.signals:
        signal.raise_signal(number)
    return result
