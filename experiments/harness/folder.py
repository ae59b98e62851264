"""A run folder on disk: its `config.json`, its `result.json`, and who may write to it."""

import dataclasses
import hashlib
import json
import logging
import platform
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from wordlab.research.data.io.textfiles import read_text
from wordlab.research.errors import InputError
from wordlab.research.files import LOCK, PARTIAL, user_path, write_json
from wordlab.research.runs.config import RunConfig, flag
from wordlab.research.runs.protection import EXPORT_FILE

log = logging.getLogger(__name__)

FORMAT = 1
OWN_FILES = (LOCK, "config.json", "result.json", "report.html", "metrics.jsonl", "seconds.json")
SETTINGS = "settings"
"""Where a sweep keeps the run of each setting."""
SUGGESTED = "suggested_"
"""How the files begin that a check leaves in a folder, before a run starts there."""
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")

RunConfigT = TypeVar("RunConfigT", bound=RunConfig)


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Mend or restore it."
        ) from error


def read_record(path: Path) -> dict[str, Any] | None:
    """A file that a resume writes again, so that a damaged one is as good as none."""
    if not path.exists():
        return None
    with suppress(InputError):
        if isinstance(content := read_json(path), dict):
            return content
    log.warning("%s is cut off or damaged. Resuming the run writes it again.", path)
    return None


def read_config(path: Path) -> dict[str, Any]:
    """A saved `config.json`, of any released format."""
    return checked_config(read_json(path), path)


def checked_config(saved: Any, path: Path, newest: int = FORMAT) -> dict[str, Any]:
    shape = {"format": int, "experiment": str, "settings": dict}
    if not isinstance(saved, dict) or any(type(saved.get(k)) is not t for k, t in shape.items()):
        raise InputError(f"{path} is not the config.json of a wordlab run. Check the path.")
    if saved["format"] > newest:
        raise InputError(f"{path} was written by a newer wordlab. Upgrade to open it.")
    return saved


def default_folder(config: RunConfig) -> Path:
    """Other settings get another folder, and the same settings the same one."""
    name = config.experiment.replace(".", "_")
    if not (chosen := config.chosen()):
        return Path("runs", name)
    data = re.findall(r"\w+", Path(str(chosen.get("data", ""))).stem)
    mark = hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()[:6]
    return Path("runs", "-".join([name, *data, mark]))


def _as_stored(value: Any) -> Any:
    """JSON has no tuples, and only strings as keys."""
    return json.loads(json.dumps(value))


def _code_hash(config: RunConfig) -> str | None:
    path = config.user_file()
    return hashlib.sha256(path.read_bytes()).hexdigest() if path and path.is_file() else None


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = user_path(path)

    @property
    def started(self) -> bool:
        return (self.path / "config.json").is_file()

    @property
    def is_export(self) -> bool:
        return not self.started and (self.path / EXPORT_FILE).is_file()

    def config(self) -> dict[str, Any]:
        if self.is_export:
            raise InputError(
                f"{self.path} is an export, which only predicts. Name its run instead."
            )
        if not self.started:
            raise InputError(f"{self.path} is not a run: it has no config.json. Check the path.")
        return read_config(self.path / "config.json")

    def result(self) -> dict[str, Any] | None:
        return read_record(self.path / "result.json")

    @property
    def finished(self) -> bool:
        return (self.result() or {}).get("status") == "finished"

    def finished_result(self) -> dict[str, Any]:
        return {**(self.result() or {}), "out": str(self.path)}

    def best(self) -> "RunFolder":
        """The run that predicts: in a finished sweep, that of the best setting."""
        best = (self.result() or {}).get("best")
        return RunFolder(self.path / SETTINGS / Path(best["folder"]).name) if best else self

    def require_free_or_run(self) -> None:
        if self.started or not self.path.exists():
            return
        ours = (LOCK, SUGGESTED, PARTIAL, ".DS_Store")
        if self.path.is_file() or any(not p.name.startswith(ours) for p in self.path.iterdir()):
            raise InputError(
                f"{self.path} holds something that is not a run. Give --out a new or empty folder."
            )

    def _another_run(self, cause: str, remedy: str) -> InputError:
        return InputError(f"{cause} {remedy}")

    def adopt(self, config: RunConfigT) -> RunConfigT:
        """The settings to go on with. Where both commands left a default, the saved one wins."""
        saved = self.config()
        if saved["experiment"] != config.experiment:
            raise self._another_run(
                f"{self.path} holds a {saved['experiment']} run.", "Use another --out."
            )
        if (code := _code_hash(config)) != saved.get("code_sha256", code):
            log.warning(
                "%s has changed since %s began. What is trained already stays as it is; for the new"
                " code's result, use another --out.", config.experiment, self.path,
            )  # fmt: skip
        before, now = config.restored(saved["settings"]).settings(), config.settings()
        explicit = {*saved["chosen"], *config.chosen()}
        changed = [name for name in now if _as_stored(now[name]) != _as_stored(before[name])]
        differing = [name for name in changed if name in explicit]
        if set(differing) - set(config.SOURCES):
            listed = "; ".join(f"{flag(n)} was {before[n]}, not {now[n]}" for n in differing)
            raise self._another_run(
                f"{self.path} holds a run with other settings: {listed}.",
                f"Use another --out, or --resume {self.path} to go on with its own.",
            )
        return dataclasses.replace(config, **{n: before[n] for n in changed if n not in explicit})

    def require_same_data(self, config: RunConfig, fingerprint: str) -> None:
        saved = self.config()
        if saved["data_fingerprint"] != fingerprint:
            sources = [(name, saved["settings"].get(name)) for name in config.SOURCES]
            listed = ", ".join(f"{flag(name)} {value}" for name, value in sources if value)
            raise self._another_run(
                f"The data is not what {self.path} was started on ({listed}, as it was then).",
                "Use another --out, or restore that data.",
            )

    def note_memory_flags(self, config: RunConfig) -> None:
        """For `--resume`, which keeps them. They are no settings, so a command may change them."""
        flags = ["shard"] * config.splits_weights() + ["remat"] * config.recomputes_layers()
        if flags != (saved := self.config()).get("memory_flags", []):
            write_json(self.path / "config.json", saved | {"memory_flags": flags})

    def write_config(
        self, config: RunConfig, fingerprint: str, devices: list[str], commits: dict[str, str]
    ) -> None:
        """`commits` has the one that was read for each name on the Hugging Face hub."""
        versions = {name: version(name) for name in _LIBRARIES}
        content = {
            "format": FORMAT,
            "experiment": config.experiment,
            "settings": config.with_absolute_paths().settings(),
            "chosen": list(config.chosen()),
            "data_fingerprint": fingerprint,
            "versions": {"python": platform.python_version(), **versions},
            "devices": devices,
        }
        if commits:
            content["commits"] = commits
        if code := _code_hash(config):
            content["code_sha256"] = code
        write_json(self.path / "config.json", content)
