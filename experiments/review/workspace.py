"""The folder `RUN-review`: the answers, the class names, and the runs retrained from them.

The reviewed run itself is only read. Where a label came from is decided here, and never by the
page: it is settled by the text's first label, and no later change of that label alters it.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from wordlab.experiments.harness.folder import read_json
from wordlab.experiments.review.answers import (
    Answer,
    AnswerFile,
    Names,
    Origin,
    read_answers,
    signature,
    write_synced,
)
from wordlab.experiments.review.names import (
    Aliases,
    ClassNames,
    after_renaming,
    swapped,
    typed_names,
)
from wordlab.experiments.review.rounds import Round
from wordlab.experiments.review.sheets import sheet_notice
from wordlab.experiments.review.state import FIRST, STATE, restored
from wordlab.experiments.review.suspects import read_suspects
from wordlab.research.data.datasets.labels import label_key
from wordlab.research.errors import InputError
from wordlab.research.files import replacing
from wordlab.research.tasks.labelling.features.hashes import text_id
from wordlab.research.tasks.labelling.inputs.review_files import read_reviewed, skipped_rows

Changes = Mapping[str, Answer | None]
"""New answers by text id. None takes one back."""


class Conflict(InputError):
    """The page asked for a change to something that has changed since it was shown."""


class Workspace:
    """Every change is on disk when its method returns. The caller lets one thread in at a time."""

    def __init__(self, run: Path, folder: Path) -> None:
        self.run, self.folder, self.first = run, folder, Round(run)
        self.multi_label: bool = self.first.summary["multi_label"]
        self.given = self.first.given
        self._given_sizes = Counter(name for names in self.given.values() for name in names)
        stored = read_json(folder / STATE) if (folder / STATE).exists() else {}
        self.state = restored(stored, folder, self.first.config["data_fingerprint"])
        self._drawn = {*self.first.drawn, *self.state.drawn}
        name = self.state.rounds[-1] if self.state.rounds else FIRST
        self._show(name, self.first if name == FIRST else self.read_round(name))
        self._rows = self.first.by_row("text")
        self.file = AnswerFile(folder / "answers.csv", self._rows, self.multi_label, self._origin)
        self._follow()
        self._count_corrections()
        if stored.get("fingerprint") == self.state.fingerprint and "drawn" not in stored:
            self._upgrade()
        elif stored != asdict(self.state):
            self._save(drawn=self.state.drawn)
        self._sheets: dict[Path, tuple[int, int] | None] = {}
        self._sheet_notices: dict[Path, str] = {}
        self.refresh()

    def _upgrade(self) -> None:
        """Version 0.2 kept no list of the draws, and saved a label as `random` where the run had
        only assumed that it was."""
        estimate = self.first.summary["estimate"]
        assumed = self.given.keys() if not estimate or estimate["assumption"] else set()
        changes = {
            k: self.answers[k]._replace(drawn="given") for k in assumed & self.answers.keys()
        }
        learnt = {key for key in self.latest.given if self.latest.random[self.latest.places[key]]}
        self._save(changes, drawn=self._with_draws([*self.latest.drawn, *learnt]))

    def _save(self, answers: Changes | None = None, **changes: Any) -> None:
        """Change some answers and some fields of the state: all of them, or on a full disk none."""
        if changes:
            state = replace(self.state, **changes)
            with replacing(self.folder / STATE) as scratch:
                write_synced(scratch, json.dumps(asdict(state), indent=1).encode())
                self.file.update(answers or {})
            self.state, self._drawn = state, {*self.first.drawn, *state.drawn}
        else:
            self.file.update(answers or {})
        self._follow()

    def _follow(self) -> None:
        """Find the classes anew. The user's own spelling of one comes first."""
        self._names = names = ClassNames(self.state.aliases)
        overruled = Counter(name for key in self.answers for name in self.given.get(key, ()))
        self._added = names.spelt(self.state.added)
        self._learnt = names.renamed(self.latest.summary["classes"], self.latest_name)
        used = dict.fromkeys(name for answer in self.answers.values() for name in answer.labels)
        self._used = {*names.renamed(self._given_sizes - overruled, FIRST), *names.spelt(used)}

    def _show(self, name: str, run: Round) -> None:
        """A round without labels has only found the first run's groups again."""
        grouped = run.groups is not None
        self.latest_name, self.latest = (FIRST, self.first) if grouped else (name, run)

    def _count_corrections(self) -> None:
        """How many labels behind the latest estimate became what an earlier model suggested."""
        run, agreed = self.latest, set()
        for name in (FIRST, *self.state.rounds)[:-1]:
            suspects = read_suspects(self.folder_of(name), self._rows, self.multi_label)
            for key in suspects.keys() & run.given.keys():
                learnt = self.renamed(run.given[key], self.latest_name)
                if set(learnt) == set(self.renamed(suspects[key].likely, name)):
                    agreed.add(key)
        self.corrections = sum(bool(run.random[run.places[key]]) for key in agreed)

    @property
    def answers(self) -> Mapping[str, Answer]:
        return self.file.answers

    def folder_of(self, name: str) -> Path:
        return self.first.folder if name == FIRST else self.folder / name

    def renamed(self, names: Iterable[str], run: str) -> Names:
        """The present names of some of a run's classes, each once."""
        return self._names.renamed(names, run)

    def labels(self, key: str) -> Names | None:
        """A text's answer, or else the labels that came with the data, or else None."""
        if key in self.answers:
            return self._names.spelt(self.answers[key].labels)
        return self.renamed(self.given[key], FIRST) if key in self.given else None

    def classes(self) -> list[str]:
        return sorted({*self._added, *self._learnt, *self._used}, key=label_key)

    def unused_classes(self) -> set[str]:
        """The classes that can be deleted: no text has them, and the model does not know them."""
        return set(self._added) - set(self._learnt) - self._used

    def awaited(self) -> set[str]:
        """The texts that were drawn at random, in any round, and wait for a label."""
        return {k for k in self._drawn if self.labels(k) is None and k in self.latest.places}

    def queue(self) -> list[str]:
        """The latest run's rows to label, after any random ones that are left from before it."""
        return [*sorted(self.awaited().difference(self.latest.queue)), *self.latest.queue]

    def notices(self) -> list[str]:
        """What became of each spreadsheet, and which named groups a retraining would lose."""
        notices = list(self._sheet_notices.values())
        if kept := self.file.kept:
            notices.append(f"The page has rewritten answers.csv. Your edited file is now {kept}.")
        lost = [name for name in self._added if name in self._learnt and name not in self._used]
        if lost and self.latest.groups is not None:
            notices.append(
                f"No text is labelled {', '.join(f'“{name}”' for name in lost)} yet. Once the model"
                " learns from labels, it predicts only the classes that have some: tick their"
                " texts under Groups."
            )
        return notices

    def unlabelled_groups(self) -> list[dict[str, Any]]:
        """The groups that a retraining from the present labels would leave out."""
        groups = self.latest.groups["groups"] if self.latest.groups and self.answers else []
        return [g for g in groups if self.renamed([g["name"]], FIRST)[0] not in self._used]

    def _spelt(self, typed: Iterable[str]) -> Names:
        return typed_names(typed, {label_key(n): n for n in self.classes()}, self.multi_label)

    def _origin(self, key: str) -> Origin:
        """Where the label of a text that has no answer comes from."""
        return "given" if key in self.given else "random" if key in self._drawn else "chosen"

    def _with_draws(self, keys: Iterable[str]) -> list[str]:
        return sorted({*self.state.drawn, *(key for key in keys if self.labels(key) is None)})

    def _answer(self, key: str, labels: Names) -> Answer:
        """A correction leaves a text in the random sample, or the errors would drop out of it."""
        source = self.latest if key in self.latest.places else self.first
        if key in self.answers:
            return self.answers[key]._replace(labels=labels)
        if key not in source.places:
            raise Conflict("That text is not in the run any more.")
        record = source.record(key)
        return Answer(next(iter(record["rows"]), None), record["text"], labels, self._origin(key))

    def answer(self, key: str, labels: Names | None, shown: Names | None, new: bool) -> None:
        """Label a text, or with None take its answer back.

        `shown` is the labels that the page showed for it, and `new` allows a class to be new.
        """
        if labels is not None:
            labels = self._spelt(labels)
            if len(labels) != 1 and not self.multi_label:
                raise InputError("In this run, a text has exactly one label.")
            if not new and (gone := set(labels) - set(self.classes())):
                raise Conflict(f"The class “{gone.pop()}” was renamed in another tab. Pick again.")
        now, *expected = (n if n is None else sorted(n) for n in (self.labels(key), shown, labels))
        if now not in expected:
            what = "unlabelled" if now is None else f"labelled “{'; '.join(now) or 'no class'}”"
            which = self.latest.describe(key)
            raise Conflict(f"Meanwhile {which} was {what} elsewhere, and that stands.")
        if labels is not None:
            self._save({key: self._answer(key, labels)})
        elif key in self.answers:
            draws = {key} if self.answers[key].drawn == "random" else set()
            self._save({key: None}, drawn=sorted({*self.state.drawn, *draws}))

    def skip(self, keys: Iterable[str], skipped: bool) -> None:
        others = set(self.state.skipped) - (keys := set(keys))
        self._save(skipped=sorted(others | keys if skipped else others))

    def add_class(self, name: str) -> None:
        self._save(added=sorted({*self.state.added, *self._spelt([name])}))

    def delete_class(self, name: str) -> None:
        if name in self.classes() and name not in self.unused_classes():
            raise Conflict(f"“{name}” has labels or predictions. Merge it into another class.")
        self._save(added=[other for other in self._added if other != name])

    def _renaming(self, old: str, typed: str) -> tuple[str, Changes, Aliases]:
        """A class's new name, and the answers and aliases that follow from it."""
        (new,) = self._spelt([typed])
        if new == old:  # only its letter case changes
            new = " ".join(typed.split())
        changes = {
            key: answer._replace(labels=labels)
            for key, answer in self.answers.items()
            if (labels := swapped(answer.labels, old, new)) != answer.labels
        }
        return new, changes, after_renaming(self.state.aliases, old, new)

    def rename(self, old: str, typed: str) -> str:
        """Give a class another name. If a class has that name already, the two are merged."""
        new, changes, aliases = self._renaming(old, typed)
        self._save(changes, aliases=aliases, added=sorted(swapped([*self._added, old], old, new)))
        return new

    def name_group(self, group: str, typed: str, examples: Iterable[str]) -> None:
        """Make a class of a group, and label those of its typical texts that were ticked."""
        (old,) = self.renamed([group], FIRST)
        others = self.renamed(set(self.first.summary["classes"]) - {group}, FIRST)
        changes: Changes = {}
        if old in others:  # this group leaves a class that it shares, which stays as it is
            (new,), added = self._spelt([typed]), self._added
            aliases = self.state.aliases | {FIRST: self.state.aliases[FIRST] | {group: new}}
        else:
            new, changes, aliases = self._renaming(old, typed)
            added = swapped(self._added, old, new)
        ticked = {k: self._answer(k, (new,)) for k in examples if self.labels(k) in (None, (old,))}
        self._save({**changes, **ticked}, aliases=aliases, added=sorted({*added, new}))

    def begin_round(self) -> str:
        """The name of a new round, whose classes are followed through renamings from now on."""
        number = len(self.state.rounds) + 1
        while (self.folder / (name := f"round-{number}")).exists():
            number += 1
        self._save(aliases=self.state.aliases | {name: {}})
        return name

    def read_round(self, name: str) -> Round:
        """This needs no lock."""
        run = Round(self.folder / name)
        run.predict_instead(run.given.keys() - self.given.keys())
        return run

    def finish_round(self, name: str, run: Round) -> None:
        self._save(rounds=[*self.state.rounds, name], drawn=self._with_draws(run.drawn))
        self._show(name, run)
        self._follow()
        self._count_corrections()

    def refresh(self) -> None:
        """Take in what spreadsheets have saved: to answers.csv, or to a run's rows to label."""
        if self.file.refresh():
            self._follow()
        for run in (FIRST, *self.state.rounds):
            for path in (self.folder_of(run) / f"review.{kind}" for kind in ("csv", "xlsx")):
                if (now := signature(path)) and now != self._sheets.get(path):
                    self._sheet_notices.pop(path, None)
                    try:
                        notice, self._sheets[path] = self._import(path, run), now
                    except InputError as error:
                        notice, self._sheets[path] = str(error), now
                    except OSError as error:  # the next request tries again
                        notice = f"The labels of {path} are not taken yet: {error}."
                    self._sheet_notices |= {path: notice} if notice else {}

    def _import(self, path: Path, run: str) -> str:
        """Only the cells that changed since last time count, so later answers here stand."""
        found = dict(read_answers(path, self._rows, self.multi_label, self._origin))
        before = self.state.imported.get(name := f"{run}/{path.name}", {})
        if (cells := {key: list(answer.labels) for key, answer in found.items()}) == before:
            return ""
        known, changes = {label_key(n): n for n in self.classes()}, {}
        present = set(known)
        for key in (key for key in found if cells[key] != before.get(key)):
            # A name that no class has now may be one that the sheet's run still offers.
            meant = [
                n if label_key(n) in present else self.renamed([n], run)[0] for n in cells[key]
            ]
            labels = typed_names(meant, known, self.multi_label)
            settled = key in self.answers or self._origin(key) != "chosen"
            answer = self._answer(key, labels) if settled else found[key]
            changes[key] = answer._replace(labels=labels)
        earlier = [(answer, self.labels(key)) for key, answer in changes.items()]
        passed = skipped_rows(read_reviewed(path, self._rows, may_be_blank=True))
        skipped = sorted({*self.state.skipped, *map(text_id, passed)})
        self._save(changes, imported=self.state.imported | {name: cells}, skipped=skipped)
        cleared = [self.answers[k] for k in before if k not in found and k in self.answers]
        return sheet_notice(path, earlier, cleared)
