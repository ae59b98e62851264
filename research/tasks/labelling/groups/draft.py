"""A keyword file with a class for each group, for a user to edit."""

from collections import Counter
from collections.abc import Mapping, Sequence

from wordlab.research.data.text.spelling import plain
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.keywords.advice import without_too_common
from wordlab.research.tasks.labelling.keywords.files import yaml_string
from wordlab.research.tasks.labelling.keywords.matching import Keywords
from wordlab.research.tasks.labelling.keywords.vetting import classes_without_texts


def usable_keywords(
    lists: Mapping[str, Sequence[str]], bags: BagOfWords
) -> dict[str, Sequence[str]]:
    """Without what a run would refuse: a keyword of two classes, and a class that gets no text."""
    owners = Counter(key for words in lists.values() for key in {plain(w, 1) for w in words})
    own = {name: [w for w in words if owners[plain(w, 1)] == 1] for name, words in lists.items()}
    kept: dict[str, Sequence[str]] = {name: words for name, words in own.items() if words}
    while len(kept) > 1:
        matches = without_too_common(bags, Keywords(kept).match(bags))
        if not (empty := classes_without_texts(matches)):
            break
        kept = {name: words for name, words in kept.items() if name not in empty}
    return kept


def draft_keyword_file(
    lists: Mapping[str, Sequence[str]], sizes: Mapping[str, int], bags: BagOfWords
) -> str:
    """YAML that `--keywords` takes as it is. `sizes` has each group's rows."""
    usable = usable_keywords(lists, bags)
    lines = [
        "# A class for each group. Rename them, edit their keywords, and give this file as",
        "# --keywords. Groups that you give the same name become one class.",
    ]
    for name in lists:
        if name in usable:
            lines += ["", f"{yaml_string(name)}:  # {sizes[name]:,} rows"]
            lines += [f"  - {yaml_string(word)}" for word in usable[name]]
        else:
            note = f"{sizes[name]:,} rows, which no phrase sets apart"
            lines += ["", f"# {yaml_string(name)}: {note}"]
    if len(usable) < 2:
        lines += ["", '"other": []  # takes the texts that fit no class']
    return "\n".join(lines) + "\n"
