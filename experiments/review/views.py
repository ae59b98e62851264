"""What each screen of the page shows, as JSON."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from wordlab.experiments.harness.folder import read_json
from wordlab.experiments.review.workspace import FIRST, Conflict, Workspace

Json = dict[str, Any]
Status = Literal["all", "labelled", "unlabelled"]
Order = Literal["row", "unsure", "sure"]

PAGE = 50
_CARD, _LINE = 10_000, 300
"""How many characters of a text are sent for a card, and for a line of a list."""


def _hidden(workspace: Workspace) -> set[str]:
    """The random rows that wait for a label. No screen shows what the model makes of them."""
    return workspace.awaited()


def _item(workspace: Workspace, key: str, hidden: set[str], length: int | None) -> Json:
    record = workspace.latest.record(key)
    item = {
        "id": key,
        "row": next(iter(record["rows"]), None),
        "copies": len(record["rows"]),
        "text": record["text"][:length],
        "length": len(record["text"]),
        "cut": length is not None and len(record["text"]) > length,
        "labels": workspace.labels(key),
        "answered": key in workspace.answers,
        "random": key in hidden,
    }
    if key in hidden:
        return item | {"predicted": [], "confidence": None, "suggestions": []}
    suggestions: dict[str, Json] = {}
    reasons = iter(record["reasons"])
    for name, probability in zip(record["suggested"], record["probabilities"], strict=True):
        (name,) = workspace.renamed([name], workspace.latest_name)
        entry = {"name": name, "probability": 0, "reason": next(reasons, "")}
        entry = suggestions.setdefault(name, entry)  # merged classes become one suggestion
        entry["probability"] = min(1, entry["probability"] + probability)
    return item | {
        "predicted": workspace.renamed(record["predicted"], workspace.latest_name),
        "confidence": record["confidence"],
        "suggestions": sorted(suggestions.values(), key=lambda entry: -entry["probability"]),
    }


def card(workspace: Workspace, key: str, whole: bool = False) -> Json:
    if key not in workspace.latest.places:
        raise Conflict("That text is not in the run any more.")
    return _item(workspace, key, _hidden(workspace), None if whole else _CARD)


def overview(workspace: Workspace) -> Json:
    """The header and the next card. Its cost does not grow with the rows of the run."""
    run, skipped = workspace.latest, set(workspace.state.skipped)
    queue = workspace.queue()
    waiting = [key for key in queue if workspace.labels(key) is None]
    upcoming = next((key for key in waiting if key not in skipped), None)
    return {
        "run": workspace.run.name,
        "round": len(workspace.state.rounds),
        "multi_label": workspace.multi_label,
        "has_groups": workspace.first.groups is not None,
        "classes": workspace.classes(),
        "labels": len(workspace.given)
        + sum(key not in workspace.given for key in workspace.answers),
        "trained_on": len(run.given),
        "estimate": run.summary["estimate"],
        "offered": len(queue),
        "answered": len(queue) - len(waiting),
        "skipped": [key for key in waiting if key in skipped],
        "next": card(workspace, upcoming) if upcoming else None,
        "notices": workspace.notices(),
    }


def _labelled(workspace: Workspace) -> Iterator[tuple[int, tuple[str, ...]]]:
    """The place and the labels of each labelled text of the latest run."""
    for key in workspace.given.keys() | workspace.answers.keys():
        if key in workspace.latest.places:
            yield workspace.latest.places[key], workspace.labels(key) or ()


def _originals(workspace: Workspace, name: str) -> list[str]:
    """The latest run's classes that now have this name."""
    classes = workspace.latest.summary["classes"]
    return [old for old in classes if workspace.renamed([old], workspace.latest_name) == (name,)]


def rows(
    workspace: Workspace,
    words: str,
    name: str,
    status: Status,
    below: float,
    order: Order,
    start: int,
) -> Json:
    """One page of the texts that hold the `words`, are in a class, and are `below` a confidence."""
    run, hidden = workspace.latest, _hidden(workspace)
    unseen = [run.places[key] for key in hidden]
    confidence = run.confidence.copy()
    confidence[unseen] = np.nan
    kept = run.holding(words)
    if below < 1:
        kept &= confidence < below
    if name or status != "all":
        labelled = np.zeros(len(kept), bool)
        in_class = run.predicted_as(_originals(workspace, name))
        in_class[unseen] = False
        for place, labels in _labelled(workspace):
            labelled[place], in_class[place] = True, name in labels
        kept &= in_class if name else True
        kept &= True if status == "all" else labelled == (status == "labelled")
    places = np.flatnonzero(kept)
    if order != "row":
        sign = 1 if order == "unsure" else -1
        places = places[np.argsort(sign * confidence[places], kind="stable")]
    start = min(start, max(len(places) - 1, 0) // PAGE * PAGE)
    items = [_item(workspace, run.ids[place], hidden, _LINE) for place in places[start:][:PAGE]]
    return {"total": len(places), "start": start, "page": PAGE, "items": items}


def classes(workspace: Workspace) -> list[Json]:
    """Each class's labelled texts, and the other rows that are predicted to be in it."""
    run, counts = workspace.latest, Counter[str]()
    unlabelled = run.copies.copy()
    for place, labels in _labelled(workspace):
        unlabelled[place] = 0
        counts.update(labels)
    return [
        {
            "name": name,
            "labelled": counts[name],
            "predicted": int(unlabelled @ run.predicted_as(_originals(workspace, name))),
            "unused": name in workspace.unused_classes(),
        }
        for name in workspace.classes()
    ]


def groups(workspace: Workspace) -> Json:
    """The groups of the run that was opened, under their present names."""
    found = workspace.first.groups or {"groups": [], "map": []}
    hidden, listed = _hidden(workspace), []
    for group in found["groups"]:
        (name,) = workspace.renamed([group["name"]], FIRST)
        typical = [
            text | {"labels": workspace.labels(text["id"])}
            for text in group["typical"]
            if text["id"] not in hidden
        ]
        named = name in workspace.state.added
        listed.append(group | {"class": name, "named": named, "typical": typical})
    return {"groups": listed, "map": found["map"]}


def progress(workspace: Workspace) -> Json:
    """Each run so far, and where things are kept."""
    folders = [workspace.folder_of(name) for name in (FIRST, *workspace.state.rounds)]
    run, skipped = workspace.latest, set(workspace.state.skipped)
    return {
        "rounds": [read_json(f / "summary.json") | {"folder": str(f)} for f in folders],
        "answers": str(workspace.file.path),
        "sheet": str(run.folder / "review.xlsx"),
        "skipped_random": len(_hidden(workspace) & skipped),
    }
