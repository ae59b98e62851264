"""`--check`: an experiment looks at its inputs, and trains nothing."""

from collections.abc import Callable
from pathlib import Path

from wordlab.experiments.harness import terminal
from wordlab.experiments.harness.folder import SUGGESTED, RunConfigT, RunFolder, default_folder
from wordlab.research.runs.run import Result


def run_check(
    config: RunConfigT, check: Callable[[RunConfigT, Path], tuple[dict[str, float], str]]
) -> Result:
    """`check(config, prefix)` gives the metrics and the text to print.

    The path of a file that it writes begins with `prefix`, so that a run can still start there.
    """
    folder = RunFolder(config.out or default_folder(config))
    folder.require_free_or_run()
    with terminal.notes():
        metrics, text = check(config, folder.path / SUGGESTED)
    return {"status": "checked", "metrics": metrics, "text": text, "out": str(folder.path)}
