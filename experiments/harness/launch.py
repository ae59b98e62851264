"""Where an experiment's `run` begins."""

import logging
import signal
from collections.abc import Callable
from typing import TypeVar

from wordlab.experiments.harness.folder import AnyConfig
from wordlab.experiments.harness.invocation import invoked
from wordlab.experiments.harness.lifecycle import Experiment, execute
from wordlab.experiments.harness.sweep import swept
from wordlab.research.runs.run import Outcome, Result, Run

log = logging.getLogger(__name__)

Data = TypeVar("Data")


def launch(
    config: AnyConfig,
    read: Callable[[AnyConfig], Data],
    train: Callable[[AnyConfig, Data, Run], Outcome],
) -> Result:
    """Run an experiment, with its flags' seeds, sweep and devices, or resume it.

    `read(config)` loads and checks the inputs before anything is written. `train(config, data,
    run)` calls `run.fit`, and returns an `Outcome`.
    """
    experiment = Experiment(read, train)
    with invoked(config) as invocation:
        result, outcome = execute(
            config, swept(experiment) if config.sweep else experiment, invocation
        )
        if result["status"] == "paused":
            named = f" --experiment {config.experiment}" if config.user_file() else ""
            step, out = result["step"], result["out"]
            log.info("Paused at step %d. Go on with --resume %s%s", step, out, named)
        elif not outcome:
            log.info("%s is already finished.", result["out"])
    for number in invocation.signals:
        signal.raise_signal(number)
    return result
