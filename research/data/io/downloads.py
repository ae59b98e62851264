"""Finding a benchmark's files on disk, or fetching them with a checksum."""

import logging
import os
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from wordlab.research.errors import InputError
from wordlab.research.files import user_path

log = logging.getLogger(__name__)


class Remote(NamedTuple):
    path: str
    """Below the data folder."""
    url: str
    sha256: str


def data_folder(given: str | None) -> Path:
    chosen = given or os.environ.get("WORDLAB_DATA")
    return user_path(chosen) if chosen else user_cache_path("wordlab") / "data"


def fetch(remote: Remote, folder: Path) -> Path:
    """The file's path. A download is kept only if it is whole and right."""
    import pooch

    path = folder / remote.path
    if path.exists():
        if pooch.file_hash(str(path)) != remote.sha256:
            log.warning(
                "%s is not the published file, so results may not compare with others. Delete it"
                " to download that one.",
                path,
            )
        return path
    try:
        pooch.retrieve(remote.url, remote.sha256, path.name, path.parent)
    except (OSError, ValueError) as error:
        cause = "what came has the wrong checksum" if type(error) is ValueError else error
        raise InputError(
            f"Could not download {remote.url}: {str(cause)[:200]}. Put that file at {path}, or"
            " point --data-dir at a folder that has it."
        ) from error
    return path
