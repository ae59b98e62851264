"""The table of --shares for a run, or for the latest round of a review folder."""

import logging
from collections.abc import Sequence
from pathlib import Path

from wordlab.experiments.harness.folder import read_json
from wordlab.experiments.review.names import ClassNames
from wordlab.experiments.review.rounds import Round, finished_folder
from wordlab.experiments.review.state import FIRST, STATE, folders_of, restored
from wordlab.research.data.io.outputs import check_output
from wordlab.research.data.io.tables import Table
from wordlab.research.errors import InputError
from wordlab.research.files import user_path
from wordlab.research.runs.requests import protect_run
from wordlab.research.tasks.labelling.shares.display import printed as printed
from wordlab.research.tasks.labelling.shares.stored import stored_table
from wordlab.research.tasks.labelling.shares.table import shares_table

log = logging.getLogger(__name__)

_OWN = ("answers.csv", STATE, "keys.json")


def shares_of(named: Path, by: Sequence[str], output: Path | None) -> Table:
    """An `output` is only checked."""
    first, review = folders_of(named)
    is_review, folder = named.resolve() == review, named
    if is_review:
        fingerprint = finished_folder(first, "--shares").config()["data_fingerprint"]
        state = restored(read_json(review / STATE), review, fingerprint)
        name = [FIRST, *state.rounds][-1]
        folder = review / name if name else first
        log.info("These are the shares of %s. Answers since then count after a retraining.", folder)
    elif named.resolve() == first and any(review.glob("round-*")):
        log.warning("This leaves out the review's labels. For those, give --shares %s", review)
    finished_folder(folder, "--shares")
    run = Round(folder)
    if output:
        check_output(output)
        protect_run([output], run.stored.config, folder)
        file, data = output.resolve(), user_path(run.stored.config.data).resolve()
        is_input = file.exists() and {data, review / "inputs"} & set(file.parents)
        if is_input or (file.parent == review and file.name.casefold() in _OWN):
            raise InputError(f"--output {output} is of the data or its review. Give another name.")
    census = run.census
    if is_review:
        names = ClassNames(state.aliases)
        census = census.renamed([names.renamed([old], name)[0] for old in census.classes])
        skipped = set(state.skipped) & {*state.drawn, *run.drawn} - run.given.keys()
        if skipped and not census.skipped.any():
            log.warning("You skipped %d random row(s), which may bias the shares.", len(skipped))
    return shares_table(census, stored_table(run.stored) if by else Table("", [], []), by)
