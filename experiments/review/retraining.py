"""Retraining in a process of its own, so that its failure cannot take the page down."""

import os
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import wordlab
from wordlab.experiments.harness.folder import read_json
from wordlab.experiments.review.answers import Answer, table_bytes, write_durably
from wordlab.experiments.review.sheets import listed
from wordlab.experiments.review.state import FIRST
from wordlab.experiments.review.workspace import Workspace
from wordlab.research.errors import InputError
from wordlab.research.files import write_json
from wordlab.research.tasks.labelling.keywords.descriptions import as_words

_CUT_OFF = "It was cut off when the server stopped. Retrain again."
_PROGRESS = re.compile(r"(?P<stage>.+?) (?P<done>\d+)/(?P<total>\d+|\?):")
_ROUTINE = re.compile(
    "is read as a class|leading apostrophe|got no label|and teach nothing|among the earlier ones"
)
"""Warnings about the run's files, or about classes that were renamed here, which every round would
repeat. Its report has them."""
_WORKER = "wordlab.experiments.review.worker"


def _labels(workspace: Workspace) -> list[Answer]:
    """The answers, and before them the data's own labels where their class was renamed."""
    renamed = []
    for key, labels in workspace.given.items():
        if key not in workspace.answers and (now := workspace.renamed(labels, FIRST)) != labels:
            record = workspace.first.record(key)
            renamed.append(Answer(next(iter(record["rows"]), None), record["text"], now, "given"))
    answers = workspace.answers.items()
    return [*renamed, *(a._replace(labels=workspace.labels(key) or ()) for key, a in answers)]


def _keywords(workspace: Workspace) -> dict[str, list[str]]:
    merged: dict[str, list[str]] = {}
    for name, words in read_json(workspace.first.folder / "keywords.json").items():
        merged.setdefault(workspace.renamed([name], FIRST)[0], []).extend(words)
    return merged


def _descriptions(workspace: Workspace) -> dict[str, list[str]]:
    """A class's old name described it too, and so becomes a part of its description."""
    merged: dict[str, list[str]] = {}
    for name, text in read_json(workspace.first.folder / "classes.json").items():
        (now,) = workspace.renamed([name], FIRST)
        merged.setdefault(now, []).extend([as_words(name) * (now != name), text])
    return merged


def _flags(workspace: Workspace, name: str) -> list[str]:
    """The first run's settings, with lasting copies of the present labels and classes."""
    settings, inputs = workspace.first.config["settings"], workspace.folder / "inputs"
    flags = ["--config", config := inputs / f"{name}.json", "--out", workspace.folder / name]
    if labels := _labels(workspace):
        if workspace.multi_label:  # a last semicolon says that no other mark parts the names
            labels = [answer._replace(labels=(*answer.labels, "")) for answer in labels]
        skipped = sorted(workspace.awaited().intersection(workspace.state.skipped))
        texts = [workspace.latest.record(key)["text"] for key in skipped]
        write_durably(inputs / f"{name}.csv", table_bytes(labels, texts))
        flags += ["--reviewed", *settings["reviewed"], inputs / f"{name}.csv"]
    # A round is a new run, so it too finds edited copies and sets empty answers apart.
    versions = {"split_version": 3} | ({"groups_version": 2} if labels else {})
    write_json(config, workspace.first.config | {"settings": versions | settings})
    for setting, present in (("keywords", _keywords), ("classes", _descriptions)):
        if settings.get(setting):
            write_json(path := inputs / f"{name}-{setting}.json", present(workspace))
            flags += [f"--{setting}", path]
    return list(map(str, flags))


def _left_out(workspace: Workspace) -> str:
    """A sentence about the groups that will not become classes, if there are any."""
    if not (groups := workspace.unlabelled_groups()):
        return ""
    names = workspace.renamed([group["name"] for group in groups], FIRST)
    rows = sum(group["size"] for group in groups)
    noun, has, verb, it = ("group", "has", "is", "it")
    if len(groups) > 1:
        noun, has, verb, it = ("groups", "have", "are", "them")
    return (
        f"{len(groups)} {noun} ({rows:,} row{'s' * (rows != 1)}) {has} no labels and {verb} left"
        f" out: {listed([f'“{name}”' for name in names])}. To bring {it} back, name {it} under"
        " Groups and retrain."
    )


class Retraining:
    """At most one retraining at a time. `lock` is the one that guards the workspace."""

    def __init__(self, workspace: Workspace, lock: threading.Lock) -> None:
        self._workspace, self._lock = workspace, lock
        self._status: dict[str, Any] = {"status": "idle"}
        self._started, self._note = 0.0, ""
        self._mark = workspace.folder / "retraining"
        """A file that exists while a retraining runs, and so outlasts one that is cut off."""
        if self._mark.exists():
            self._status = {"status": "failed", "error": _CUT_OFF}
            self._mark.unlink()

    def status(self) -> dict[str, Any]:
        return self._status | {
            "seconds": round(time.monotonic() - self._started),
            "note": self._note,
        }

    def start(self) -> None:
        if self._status["status"] == "running":
            return
        workspace = self._workspace
        if not (workspace.answers or workspace.state.aliases[FIRST] or workspace.state.rounds):
            raise InputError("There is nothing new to learn from yet. Label some texts first.")
        name = workspace.begin_round()
        paths = [str(Path(wordlab.__file__).parents[1]), os.environ.get("PYTHONPATH")]
        env = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "PYTHONIOENCODING": "utf-8"}
        about = map(str, (os.getpid(), workspace.run, workspace.file.path))
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", _WORKER, *about, *_flags(workspace, name)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=os.environ | env | {"TTY_COMPATIBLE": "0"},
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # so that Ctrl-C stops the server first, and leaves the mark
        )
        self._started, self._note = time.monotonic(), _left_out(workspace)
        with suppress(OSError):  # on a full disk, the retraining itself will say so
            self._mark.touch()
        self._status = {"status": "running", "stage": "reading the texts", "share": None}
        threading.Thread(target=self._follow, args=(process, name), daemon=True).start()

    def _follow(self, process: subprocess.Popen[str], name: str) -> None:
        folder, said, warnings = self._workspace.folder / name, [], []
        with process:
            for line in map(str.strip, process.stderr or ()):
                if found := _PROGRESS.match(line):
                    total = int(found["total"].replace("?", "0"))
                    share = int(found["done"]) / total if total else None
                    self._status = {"status": "running", "stage": found["stage"], "share": share}
                elif line.startswith("warning: "):
                    warnings += [line.removeprefix("warning: ")] * (not _ROUTINE.search(line))
                elif line:
                    said.append(line)
            code = process.wait()
        self._mark.unlink(missing_ok=True)
        try:
            if code:
                errors = [line[7:] for line in said if line.startswith("error: ")]
                killed = ["The system stopped it, perhaps for lack of memory."] * (code < 0)
                raise InputError([f"It ended with code {code}.", *said, *killed, *errors][-1])
            run = self._workspace.read_round(name)
            with self._lock:
                self._workspace.finish_round(name, run)
                self._status = {"status": "finished", "warnings": warnings}
        except (InputError, OSError) as error:
            shutil.rmtree(folder, ignore_errors=True)
            self._status = {"status": "failed", "error": str(error)}
