"""The folder `RUN-review`: the answers, the class names, and the runs retrained from them.

The reviewed run itself is only read. A run keeps the class names that it was trained with, so each
has a table of aliases, which gives the present name of a class that was renamed since.
"""

import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from wordlab.experiments.harness.folder import read_json
from wordlab.experiments.review.answers import (
    Answer,
    AnswerFile,
    Names,
    read_answers,
    signature,
    write_durably,
)
from wordlab.experiments.review.rounds import Round
from wordlab.research.data.datasets.labels import label_key
from wordlab.research.errors import InputError

log = logging.getLogger(__name__)

SUFFIX, STATE = "-review", "state.json"
FIRST = ""
"""The name of the run that was opened, among those of the rounds."""
LONGEST_NAME = 200


class Conflict(InputError):
    """The page asked for a change to something that has changed since it was shown."""


@dataclass(frozen=True)
class ReviewState:
    """The content of `state.json`."""

    fingerprint: str
    """Of the data of the run that was opened."""
    rounds: list[str] = field(default_factory=list)
    """The folders of the retrained runs that finished, oldest first."""
    aliases: dict[str, dict[str, str]] = field(default_factory=lambda: {FIRST: {}})
    added: list[str] = field(default_factory=list)
    """Classes that exist even while no text has them."""
    skipped: list[str] = field(default_factory=list)
    imported: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """For each run's review.csv and review.xlsx, the labels that were last taken from it."""


def folders_of(named: Path) -> tuple[Path, Path]:
    """A run and its review folder, from either of them or from one of the rounds."""
    named = named.resolve()
    for folder in (named, named.parent):
        if folder.name.endswith(SUFFIX) and (folder / STATE).exists():
            return folder.with_name(folder.name.removesuffix(SUFFIX)), folder
    return named, named.parent / (named.name + SUFFIX)


class Workspace:
    """Every change is on disk when its method returns. The caller lets one thread in at a time."""

    def __init__(self, run: Path, folder: Path) -> None:
        self.run, self.folder, self.first = run, folder, Round(run)
        self.multi_label: bool = self.first.summary["multi_label"]
        self.given = self.first.given
        self.state = self._stored_state()
        self._save()
        rounds = self.state.rounds
        self.latest = Round(folder / rounds[-1]) if rounds else self.first
        self._rows = self.first.by_row("text")
        self.file = AnswerFile(folder / "answers.csv", self._rows, self.multi_label)
        self._sheets: dict[Path, tuple[int, int] | None] = {}
        self.notices: dict[str, str] = {}
        """What became of each spreadsheet that was filled in."""
        self.refresh()

    def _stored_state(self) -> ReviewState:
        fresh = ReviewState(self.first.config["data_fingerprint"])
        if not (path := self.folder / STATE).exists():
            return fresh
        try:
            state = ReviewState(**read_json(path))
        except TypeError as error:
            raise InputError(f"{path} is damaged. Remove it; answers.csv is not lost.") from error
        if state.fingerprint != fresh.fingerprint:
            log.warning("%s was made anew. Its answers are kept, but not its rounds.", self.run)
            return fresh
        return replace(state, rounds=[n for n in state.rounds if (self.folder / n).is_dir()])

    def _save(self, **changes: Any) -> None:
        state = replace(self.state, **changes)
        write_durably(self.folder / STATE, json.dumps(asdict(state), indent=1).encode())
        self.state = state

    @property
    def answers(self) -> Mapping[str, Answer]:
        return self.file.answers

    @property
    def latest_name(self) -> str:
        return self.state.rounds[-1] if self.state.rounds else FIRST

    def folder_of(self, name: str) -> Path:
        return self.first.folder if name == FIRST else self.folder / name

    def renamed(self, names: Iterable[str], run: str) -> Names:
        """The present names of some of a run's classes, each once."""
        aliases = self.state.aliases[run]
        return tuple(dict.fromkeys(aliases.get(name, name) for name in names))

    def labels(self, key: str) -> Names | None:
        """A text's answer, or else the labels that came with the data, or else None."""
        if key in self.answers:
            return self.answers[key].labels
        return self.renamed(self.given[key], FIRST) if key in self.given else None

    def classes(self) -> list[str]:
        names = {*self.renamed(self.latest.summary["classes"], self.latest_name), *self.state.added}
        names.update(*{answer.labels for answer in self.answers.values()})
        return sorted(names, key=lambda name: (label_key(name), name))

    def _spelt(self, typed: Iterable[str]) -> Names:
        """Typed names as the classes spell them, or tidied if they are new."""
        known, names = {label_key(name): name for name in self.classes()}, []
        for name in (" ".join(name.split()) for name in typed):
            if (key := label_key(name)) not in known:
                if not key or len(name) > LONGEST_NAME or any(c < " " for c in name):
                    raise InputError(f"A class needs a name of 1 to {LONGEST_NAME} characters.")
                if self.multi_label and ";" in name:
                    raise InputError("Semicolons stand between labels. Use another mark.")
            names.append(known.setdefault(key, name))
        return tuple(dict.fromkeys(names))

    def _answer(self, key: str, labels: Names, random: bool) -> Answer:
        """A correction leaves a text in the random sample, or the errors would drop out of it."""
        source = self.latest if key in self.latest.places else self.first
        if key in self.answers:
            return self.answers[key]._replace(labels=labels)
        if key not in source.places:
            raise Conflict("That text is not in the run any more.")
        if key in self.given:
            random = bool(self.first.random[self.first.places[key]])
        record = source.record(key)
        return Answer(next(iter(record["rows"]), None), record["text"], labels, random)

    def answer(
        self, key: str, labels: Names | None, shown: Names | None, random: bool, new: bool
    ) -> None:
        """Label a text, or with None take its answer back.

        `shown` is the labels that the page showed for it, and `new` allows a class to be new.
        """
        if labels is not None:
            labels = self._spelt(labels)
            if len(labels) != 1 and not self.multi_label:
                raise InputError("In this run, a text has exactly one label.")
            if not new and (gone := set(labels) - set(self.classes())):
                raise Conflict(f"The class “{gone.pop()}” was renamed in another tab. Pick again.")
        if (now := self.labels(key)) not in (shown, labels):
            what = "unlabelled" if now is None else f"labelled “{'; '.join(now)}”"
            raise Conflict(f"Meanwhile this text was {what} elsewhere, and that stands.")
        self.file.update({key: None if labels is None else self._answer(key, labels, random)})

    def skip(self, keys: Iterable[str], skipped: bool) -> None:
        others = set(self.state.skipped) - (keys := set(keys))
        self._save(skipped=sorted(others | keys if skipped else others))

    def add_class(self, name: str) -> None:
        self._save(added=sorted({*self.state.added, *self._spelt([name])}))

    def rename(self, old: str, typed: str) -> str:
        """Give a class another name. If a class has that name already, the two are merged."""
        (new,) = self._spelt([typed])
        if new == old:  # only its letter case changes
            new = " ".join(typed.split())

        def swap(name: str) -> str:
            return new if name == old else name

        self.file.update(
            {
                key: answer._replace(labels=tuple(dict.fromkeys(map(swap, answer.labels))))
                for key, answer in self.answers.items()
                if old in answer.labels
            }
        )
        aliases = {
            run: {old: new} | {name: swap(alias) for name, alias in table.items()}
            for run, table in self.state.aliases.items()
        }
        self._save(aliases=aliases, added=sorted({*map(swap, self.state.added), new}))
        return new

    def name_group(self, group: str, typed: str, examples: Iterable[str]) -> None:
        """Make a class of a group, and label those of its typical texts that were ticked."""
        (old,) = self.renamed([group], FIRST)
        others = self.renamed(set(self.first.summary["classes"]) - {group}, FIRST)
        if old in others:  # this group leaves a class that it shares, which stays as it is
            (new,) = self._spelt([typed])
            aliases = self.state.aliases | {FIRST: self.state.aliases[FIRST] | {group: new}}
            self._save(aliases=aliases, added=sorted({*self.state.added, new}))
        else:
            new = self.rename(old, typed)
        keys = [key for key in examples if self.labels(key) in (None, (old,))]
        self.file.update({key: self._answer(key, (new,), random=False) for key in keys})

    def begin_round(self) -> str:
        """The name of a new round, whose classes are followed through renamings from now on."""
        number = len(self.state.rounds) + 1
        while (self.folder / (name := f"round-{number}")).exists():
            number += 1
        self._save(aliases=self.state.aliases | {name: {}})
        return name

    def finish_round(self, name: str, run: Round) -> None:
        self._save(rounds=[*self.state.rounds, name])
        self.latest = run

    def refresh(self) -> None:
        """Take in what spreadsheets have saved: to answers.csv, or to a run's rows to label."""
        self.file.refresh()
        for run in (FIRST, *self.state.rounds):
            for path in (self.folder_of(run) / f"review.{kind}" for kind in ("csv", "xlsx")):
                if (now := signature(path)) and now != self._sheets.get(path):
                    try:
                        self._import(path, run)
                    except InputError as error:
                        self.notices[str(path)] = str(error)
                    self._sheets[path] = now

    def _import(self, path: Path, run: str) -> None:
        """Only the cells that changed since last time count, so later answers here stand."""
        found = dict(read_answers(path, self._rows, self.multi_label))
        before = self.state.imported.get(name := f"{run}/{path.name}", {})
        changed = {key: a for key, a in found.items() if list(a.labels) != before.get(key)}
        self.notices.pop(str(path), None)
        if changed:
            self.file.update(
                {
                    key: answer._replace(labels=self._spelt(self.renamed(answer.labels, run)))
                    for key, answer in changed.items()
                }
            )
            taken = {key: list(answer.labels) for key, answer in found.items()}
            self._save(imported=self.state.imported | {name: taken})
            self.notices[str(path)] = f"{len(changed):,} label(s) were taken from {path}."
