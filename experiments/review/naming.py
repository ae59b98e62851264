"""Naming classes and groups from a tab, whose screen may be out of date."""

from collections.abc import Iterable

from wordlab.experiments.review.state import FIRST
from wordlab.experiments.review.workspace import Conflict, Workspace
from wordlab.research.data.datasets.labels import label_key


class Question(Conflict):
    """Nothing was changed, because the user must agree first."""


def _ask_before_merging(workspace: Workspace, old: str, typed: str) -> None:
    for other in workspace.classes():
        if other != old and label_key(other) == label_key(typed):
            raise Question(
                f"Merge “{old}” into “{other}”? Their labels cannot be told apart afterwards."
            )


def rename(workspace: Workspace, old: str, typed: str, ask: bool) -> str:
    """Gives the class's new name. With `ask`, a merge raises a `Question`."""
    if old not in workspace.classes():
        raise Conflict(f"The class “{old}” was renamed in another tab.")
    if ask:
        _ask_before_merging(workspace, old, typed)
    return workspace.rename(old, typed)


def name_group(
    workspace: Workspace,
    group: str,
    typed: str,
    ticked: Iterable[str],
    unticked: Iterable[str],
    shown: str | None,
    ask: bool,
) -> str:
    """Name a group that the tab showed as `shown`, and give its class's name.

    The `ticked` texts get the class as their label, and the `unticked` ones lose it.
    """
    (old,) = workspace.renamed([group], FIRST)
    if shown not in (None, old) and label_key(typed) != label_key(old):
        raise Conflict(
            f"Meanwhile the group “{shown}” was named “{old}” elsewhere. Save again to rename it."
        )
    if ask:
        _ask_before_merging(workspace, old, typed)
    workspace.name_group(group, typed, ticked)
    (new,) = workspace.renamed([group], FIRST)
    for key in unticked:
        if (labels := workspace.labels(key)) and {old, new} & set(labels):
            others = tuple(name for name in labels if name not in (old, new))
            workspace.answer(key, others or None, labels, new=False)
    return new
