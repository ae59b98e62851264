"""The process that retrains. Its arguments are the server's process id, the reviewed run, its
answers.csv, and then the flags of the command line."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from wordlab.experiments.harness import cli
from wordlab.experiments.review.rounds import Round
from wordlab.research.data.datasets.labels import label_key
from wordlab.research.data.datasets.sources import is_named
from wordlab.research.errors import InputError
from wordlab.research.files import user_path
from wordlab.research.tasks.labelling.config import ClassifierConfig
from wordlab.research.tasks.labelling.features.hashes import text_id
from wordlab.research.train import progress

_SECONDS = 0.2
"""Between two lines of progress, and between two looks at the server."""


def end_with(server: int) -> None:
    """End this process when that one has. Waiting on a pipe would stall imports on Windows."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(server)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_SECONDS)
    os._exit(1)


def _keys(names: Iterable[str]) -> set[str]:
    return set(map(label_key, names))


def _difference(first: Round, config: ClassifierConfig, answers: Path) -> str:
    """How the files that a run was trained on differ now from what they were, if they do."""
    from wordlab.research.tasks.labelling.pipeline import dataset_of

    for name in (config.data, *config.reviewed):
        if not (is_named(name) or user_path(name).exists()):
            return f"{name} does not exist any more."
    try:
        dataset = dataset_of(config)
    except InputError as error:
        return f"The run's files can no longer be read as they were: {error}"
    ids, labels = [*map(text_id, dataset.texts), ""], dataset.labels
    rows, before = [ids[text] for text in dataset.text_of_row], first.by_row("id")
    if rows != before + [""] * (len(rows) - len(before)):
        return f"{config.data} has changed: its texts are not the run's any more."
    given = {
        ids[text]: _keys(labels.classes[label] for label in labels.targets[text].nonzero()[0])
        for text in labels.known.nonzero()[0]
    }
    if str(answers) in config.reviewed or given == {k: _keys(x) for k, x in first.given.items()}:
        return ""
    return f"The labels in {' or '.join((config.data, *config.reviewed))} have changed."


def require_same_data(run: Path, answers: Path) -> None:
    """The answers and the page's rows belong to the data that the reviewed run was trained on."""
    first = Round(run)
    settings = first.config["settings"]
    kept = {n: str(first.folder / f"{n}.json") for n in ("keywords", "classes") if settings.get(n)}
    logging.disable()  # training gives the same warnings
    try:
        cause = _difference(first, ClassifierConfig.restored(settings, **kept), answers)
    finally:
        logging.disable(logging.NOTSET)
    if cause:
        reviewed = f" --reviewed {' '.join([*settings['reviewed'], str(answers)])}"
        raise InputError(
            f"{cause} Put back the file that {run.name} was trained on. Or train a new run on"
            f" today's file, and review that: wordlab --config {first.folder / 'config.json'}"
            f" --data FILE{reviewed * answers.exists()} --out NEW"
        )


def retrain(run: str, answers: str, flags: Sequence[str]) -> None:
    try:
        require_same_data(Path(run), Path(answers))
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    cli.main(flags)


if __name__ == "__main__":
    threading.Thread(target=end_with, args=(int(sys.argv[1]),), daemon=True).start()
    progress.SECONDS_BETWEEN_LINES = _SECONDS
    retrain(sys.argv[2], sys.argv[3], sys.argv[4:])
