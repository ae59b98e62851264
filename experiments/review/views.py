"""What each screen of the page shows, as JSON."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool

from wordlab.experiments.harness.folder import read_json
from wordlab.experiments.review.answers import Names, signature
from wordlab.experiments.review.state import FIRST, STATE
from wordlab.experiments.review.workspace import Conflict, Workspace
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.learning.estimates import FEWEST_RANDOM
from wordlab.research.tasks.labelling.reports.caveats import ASSUMED
from wordlab.research.tasks.labelling.shares.display import overall

Json = dict[str, Any]
Status = Literal["all", "labelled", "unlabelled", "suspect"]
Order = Literal["row", "unsure", "sure"]

PAGE = 50
_CARD, _LINE = 10_000, 300
"""How many characters of a text are sent for a card, and for a line of a list."""


def _is_suspect(workspace: Workspace, key: str) -> bool:
    """Whether a text's label is probably wrong, and nobody has looked at it since."""
    run = workspace.latest
    if key not in run.suspects or (labels := workspace.labels(key)) is None:
        return False
    trained_on = workspace.renamed(run.given[key], workspace.latest_name)
    likely = workspace.renamed(run.suspects[key].likely, workspace.latest_name)
    confirmed = key in workspace.given and key in workspace.answers
    return set(likely) != set(labels) == set(trained_on) and not confirmed


def _item(workspace: Workspace, key: str, hidden: set[str], length: int | None) -> Json:
    """No screen shows what the model makes of the `hidden` texts, which were drawn at random."""
    record = workspace.latest.record(key)
    item = {
        "id": key,
        "row": next(iter(record["rows"]), None),
        "title": workspace.latest.describe(key),
        "copies": len(record["rows"]),
        "text": record["text"][:length],
        "length": len(record["text"]),
        "cut": length is not None and len(record["text"]) > length,
        "labels": workspace.labels(key),
        "answered": key in workspace.answers,
        "random": key in hidden,
        "suspect": _is_suspect(workspace, key),
    }
    if key in hidden:
        return item | {"predicted": [], "confidence": None, "suggestions": []}
    if item["suspect"]:  # the model has learnt the label, so only its cross-validation can doubt it
        likely, confidence = workspace.latest.suspects[key]
        record |= {"predicted": likely, "suggested": likely, "reasons": []}
        record["probabilities"] = [confidence] * len(likely)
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
    return _item(workspace, key, workspace.awaited(), None if whole else _CARD)


def overview(workspace: Workspace) -> Json:
    """The header and the next card. Its cost does not grow with the rows of the run.

    A run that has no rows to label offers the labels that are probably wrong.
    """
    run, skipped = workspace.latest, set(workspace.state.skipped)
    queue = workspace.queue()
    suspects = [key for key in run.suspects if _is_suspect(workspace, key)]
    waiting = [key for key in queue if workspace.labels(key) is None]
    if not queue:
        waiting = [key for key in suspects if key not in workspace.answers]
    offered = len(queue or run.suspects)
    upcoming = next((key for key in waiting if key not in skipped), None)
    return {
        "run": workspace.run.name,
        "revision": str([signature(workspace.file.path), signature(workspace.folder / STATE)]),
        "round": len(workspace.state.rounds),
        "multi_label": workspace.multi_label,
        "has_groups": workspace.first.groups is not None,
        "classes": workspace.classes(),
        "modelled": len(workspace.renamed(run.summary["classes"], workspace.latest_name)),
        "labels": len(workspace.given)
        + sum(key not in workspace.given for key in workspace.answers),
        "trained_on": len(run.given),
        "estimate": run.summary["estimate"],
        "corrections": workspace.corrections,
        "checking": not queue,
        "suspects": len(suspects),
        "unseen": len(workspace.awaited()),
        "offered": offered,
        "answered": offered - len(waiting),
        "skipped": [key for key in waiting if key in skipped],
        "next": card(workspace, upcoming) if upcoming else None,
        "notices": workspace.notices(),
    }


def _labelled(workspace: Workspace) -> dict[str, Names]:
    """The labels of each labelled text of the latest run."""
    keys = (workspace.given.keys() | workspace.answers.keys()) & workspace.latest.places.keys()
    return {key: workspace.labels(key) or () for key in keys}


def _originals(workspace: Workspace, name: str) -> list[str]:
    """The latest run's classes that now have this name."""
    classes = workspace.latest.summary["classes"]
    return [old for old in classes if workspace.renamed([old], workspace.latest_name) == (name,)]


def _among(workspace: Workspace, keys: Iterable[str]) -> Bool[np.ndarray, "texts"]:
    """Whether each text of the latest run is one of these."""
    places = workspace.latest.places
    found = np.zeros(len(places), bool)
    found[[places[key] for key in keys if key in places]] = True
    return found


def rows(
    workspace: Workspace,
    words: str,
    name: str,
    status: Status,
    below: float,
    order: Order,
    start: int,
) -> Json:
    """One page of the texts that hold the `words`, are in a class, and are `below` a confidence.

    Where the words are a row's number, that row comes first.
    """
    run, hidden = workspace.latest, workspace.awaited()
    labels = _labelled(workspace) if name or status != "all" else {}
    labelled, unseen = _among(workspace, labels), _among(workspace, hidden)
    confidence = np.where(unseen, np.nan, run.confidence)
    numbered, kept = np.zeros(len(run.ids), bool), np.ones(len(run.ids), bool)
    if words:
        numbered = run.search.numbered(words)
        kept = run.search.holding(words) | numbered
    if below < 1:
        kept &= confidence < below
    if name:
        predicted = run.predicted_as(_originals(workspace, name)) & ~labelled & ~unseen
        kept &= predicted | _among(workspace, (key for key in labels if name in labels[key]))
    if status == "suspect":
        kept &= _among(workspace, (key for key in run.suspects if _is_suspect(workspace, key)))
    elif status != "all":
        kept &= labelled == (status == "labelled")
    places = np.flatnonzero(kept)
    sureness = {"row": run.copies == 0, "unsure": confidence, "sure": -confidence}[order]
    places = places[np.lexsort((sureness[places], ~numbered[places]))]
    start = min(start, max(len(places) - 1, 0) // PAGE * PAGE)
    items = [_item(workspace, run.ids[place], hidden, _LINE) for place in places[start:][:PAGE]]
    return {"total": len(places), "start": start, "page": PAGE, "items": items}


def classes(workspace: Workspace) -> list[Json]:
    """Each class's labelled texts, and the others that are predicted to be in it, as in `rows`."""
    run, labels = workspace.latest, _labelled(workspace)
    counts = Counter(chain.from_iterable(labels.values()))
    unused = workspace.unused_classes()
    others = ~_among(workspace, labels.keys() | workspace.awaited())
    return [
        {
            "name": name,
            "labelled": counts[name],
            "predicted": int((others & run.predicted_as(_originals(workspace, name))).sum()),
            "unused": name in unused,
        }
        for name in workspace.classes()
    ]


def groups(workspace: Workspace) -> Json:
    """The groups of the run that was opened, under their present names."""
    found = workspace.first.groups or {"groups": [], "map": []}
    hidden, listed = workspace.awaited(), []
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


def _random_needed(workspace: Workspace) -> int:
    """How many more random rows need a label before a retraining can estimate the accuracy."""
    run = workspace.latest
    lacking = max(FEWEST_RANDOM - run.summary.get("random_labels", 0), 1)  # groups, or version 0.2
    since = sum(a.drawn == "random" and k not in run.given for k, a in workspace.answers.items())
    return max(run.summary.get("random_labels_needed", lacking) - since, 0)


def _round(workspace: Workspace, name: str) -> Json:
    """A run's summary, and its estimate's `sample`: `drawn`, `assumed` or the `whole` table."""
    summary = read_json((folder := workspace.folder_of(name)) / "summary.json")
    sample = "drawn" if workspace.first.queue else "whole"
    if summary["estimate"] and ASSUMED in summary["estimate"]["assumption"]:
        sample = "assumed"
    return summary | {"folder": str(folder), "sample": sample}


def _shares(workspace: Workspace) -> Json | None:
    """The latest run's, under the present class names. Groups have none."""
    if (run := workspace.latest).groups is not None:
        return None
    try:
        names = [workspace.renamed([old], workspace.latest_name)[0] for old in run.census.classes]
    except InputError as error:  # the rest of the screen does not need them
        return {"classes": [], "about": str(error)}
    return {
        "classes": overall(run.census.renamed(names)),
        "about": " ".join(run.census.explanation()),
    }


def progress(workspace: Workspace) -> Json:
    """Each run so far, and where things are kept."""
    run, skipped = workspace.latest, set(workspace.state.skipped)
    return {
        "rounds": [_round(workspace, name) for name in (FIRST, *workspace.state.rounds)],
        "shares": _shares(workspace),
        "answers": str(workspace.file.path),
        "sheet": str(run.folder / "review.xlsx"),
        "random_needed": _random_needed(workspace),
        "skipped_random": len(workspace.awaited() & skipped),
    }
