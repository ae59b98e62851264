"""Tagged sentences: where they come from, and how they are split."""

import hashlib
import json
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from wordlab.research.data.datasets.benchmarks import TAGGED, tagged_files
from wordlab.research.data.datasets.documents import Split
from wordlab.research.data.datasets.labels import unify_labels
from wordlab.research.data.io.archives import is_clutter
from wordlab.research.data.io.cells import ReaderVersion
from wordlab.research.data.io.downloads import data_folder
from wordlab.research.data.text.copies import SplitVersion, copy_groups
from wordlab.research.data.text.passages import MOST_JOINED, with_shared_passages
from wordlab.research.data.text.spans import OUTSIDE, Entity
from wordlab.research.errors import InputError
from wordlab.research.files import user_path
from wordlab.research.tasks.tagging.bookings import bookings
from wordlab.research.tasks.tagging.readers import Tagged, read_tagged
from wordlab.research.tasks.tagging.schemes import (
    RUNS,
    WORDS,
    TagSet,
    detect_scheme,
    read_tags,
)

log = logging.getLogger(__name__)

MOST_TAGS = 1000
_FEWEST_DOCUMENTS = 30
_SENTENCE_ENDS = frozenset(".!?。！？।؟")
_FILE_NAMES: dict[Split, str] = {
    "train": r"train(ing)?",
    "validation": r"(?<![a-z])(dev|devel|development|val|valid|validation|testa)",
    "test": r"(?<![a-z])test(b|ing)?",
}
_NOT_DATA = re.compile(r"(readme|licen[cs]e|.*\.(md|py|xml|log)$)", re.I)


class Sentence(NamedTuple):
    words: list[str]
    entities: list[Entity]


@dataclass(frozen=True)
class TaggedCorpus:
    tag_set: TagSet
    train: list[Sentence]
    validation: list[Sentence]
    test: list[Sentence]
    test_documents: list[int] | None = None
    """Each test sentence's document, if the data has enough documents to count by."""

    @property
    def fingerprint(self) -> str:
        content = self.tag_set.scheme, self.train, self.validation, self.test
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()


@dataclass(frozen=True)
class TaggedSource:
    name: str
    validation_file: str | None = None
    test_file: str | None = None
    tag_column: str | None = None
    tag_names: Sequence[str] = ()
    encoding: str | None = None
    data_dir: str | None = None
    version: ReaderVersion = 2

    def parts(self) -> dict[Split, list[Tagged]]:
        """The sentences of each split that the source has."""
        files: dict[Split, list[Path]] = {}
        parts: dict[Split, list[Tagged]] = {}
        path = user_path(self.name)
        if self.name == "bookings":
            parts["train"] = list(bookings())
        elif self.name in TAGGED:
            files = tagged_files(data_folder(self.data_dir), self.name)
        elif path.exists():
            files = _by_split(path) if path.is_dir() else {"train": [path]}
        else:
            raise InputError(
                f"{self.name} does not exist. Give a CoNLL or JSON Lines file, a folder of them, or"
                f" one of: {', '.join(TAGGED)}."
            )
        if self.validation_file:
            files["validation"] = [user_path(self.validation_file)]
        if self.test_file:
            files["test"] = [user_path(self.test_file)]
        return parts | {split: list(self._read(paths)) for split, paths in files.items()}

    def _read(self, paths: Sequence[Path]) -> Iterator[Tagged]:
        before = 0
        for path in paths:
            sentences = read_tagged(
                path, self.tag_column, self.tag_names, self.encoding, self.version
            )
            yield from (one._replace(document=before + one.document) for one in sentences)
            before += sentences[-1].document + 1


def _by_split(root: Path) -> dict[Split, list[Path]]:
    """A folder's files, by the words in their names. If none names a split, all are trained on."""
    found: defaultdict[Split | None, list[Path]] = defaultdict(list)
    for path in sorted(root.rglob("*")):
        parts = path.relative_to(root).parts
        hidden = any(is_clutter(part) for part in parts)
        raw_text = path.suffix == ".txt" and path.with_suffix(".conllu").exists()
        if path.is_file() and not (hidden or raw_text or _NOT_DATA.match(path.name)):
            name = "/".join(parts).lower()
            splits = [
                s for s, x in _FILE_NAMES.items() if re.search(f"{x}(set|data)?(?![a-z])", name)
            ]
            if len(splits) > 1:
                raise InputError(f"{path} could be for {' or for '.join(splits)}. Rename it.")
            found[splits[0] if splits else None].append(path)
    if "train" not in found and None in found:
        found["train"] = found.pop(None)
    elif "train" not in found and "validation" in found:
        log.warning("%s has no training file, so its dev file is trained on.", root)
        found["train"] = found.pop("validation")
    if "train" not in found:
        raise InputError(f"{root} has no file to train on. Add one, such as train.conll.")
    if names := ", ".join(path.name for path in found.get(None, [])):
        log.warning("Left out, as the name has no train, dev or test in it: %s.", names[:300])
    return {split: paths for split, paths in found.items() if split}


def _with_copies(units: list[list[Tagged]], version: SplitVersion) -> list[list[Tagged]]:
    """Join copies and quotations that share a name. With other names, a text is a new example.

    The many copies of a form must share all their names, or a few common ones would join them all.
    """
    texts = [" ".join(word for sentence in unit for word in sentence.words) for unit in units]
    groups = copy_groups(texts, version)
    groups = with_shared_passages(groups, texts) if version > 2 else groups
    small = (np.bincount(groups)[groups] <= MOST_JOINED) & (version > 2)
    related, first = DisjointSet(range(len(units))), dict[Hashable, int]()
    for number, unit in enumerate(units):
        tagged = (pair for one in unit for pair in zip(one.words, one.tags, strict=True))
        names = frozenset(word.lower() for word, tag in tagged if tag != OUTSIDE)
        for shared in names if names and small[number] else [names]:
            related.merge(first.setdefault((groups[number], shared), number), number)
    joined: defaultdict[int, list[Tagged]] = defaultdict(list)
    for number, unit in enumerate(units):
        joined[related[number]] += unit
    return list(joined.values())


def _draw(
    sentences: list[Tagged], shares: dict[Split, float], seed: int, version: SplitVersion
) -> dict[Split, list[Tagged]]:
    """Whole documents where there are enough, as one repeats its names; or else sentences, with
    their copies. Those with and without entities are drawn apart, so that each split has some."""
    by_document = len({sentence.document for sentence in sentences}) >= _FEWEST_DOCUMENTS
    units = defaultdict(list)
    for sentence in sentences:
        units[sentence.document if by_document else tuple(sentence.words)].append(sentence)
    kinds = defaultdict(list)
    for unit in _with_copies([*units.values()], version) if version > 1 else units.values():
        kinds[any(tag != OUTSIDE for sentence in unit for tag in sentence.tags)].append(unit)
    rng = np.random.default_rng(seed)
    drawn: dict[Split, list[Tagged]] = {"train": [], **{split: [] for split in shares}}
    for kind in kinds.values():
        left = [kind[index] for index in rng.permutation(len(kind))]
        for split, share in shares.items():
            for _ in range(min(max(round(share * len(kind)), 1), len(left) - 1)):
                drawn[split] += left.pop()
        drawn["train"] += [sentence for unit in left for sentence in unit]
    return drawn


def split_corpus(
    parts: dict[Split, list[Tagged]],
    validation_share: float,
    test_share: float,
    seed: int,
    version: SplitVersion = 3,
) -> TaggedCorpus:
    """Keep the source's own splits, and draw the missing ones from its training sentences."""
    scheme = detect_scheme([sentence.tags for sentence in parts["train"]])
    for split, tagged in parts.items():
        other = detect_scheme([sentence.tags for sentence in tagged])
        if WORDS in (scheme, other) and {scheme, other} - {WORDS, RUNS}:
            raise InputError(
                f"The {split} and the training data have different kinds of tags: only one has"
                " entities. Give files with the same columns, or name one with --tag-column."
            )
    counts = Counter(tag for sentence in parts["train"] for tag in sentence.tags)
    if scheme == WORDS and 2 * (most := counts.most_common(1)[0])[1] > counts.total():
        log.warning(
            "Most words have the tag %r, and no word has O, so F1 is the accuracy on all words. If"
            " it marks the words outside entities, write O.",
            most[0][:40],
        )
    documents = max(len({sentence.document for sentence in part}) for part in parts.values())
    shares: dict[Split, float] = {"test": test_share, "validation": validation_share}
    if missing := {split: share for split, share in shares.items() if split not in parts}:
        parts = parts | _draw(parts["train"], missing, seed, version)
    splits: tuple[Split, ...] = ("train", "validation", "test")
    read = [[Sentence(s.words, read_tags(s.tags, scheme)) for s in parts[x]] for x in splits]
    if scheme != WORDS:  # there, letter case and marks may tell tags apart
        labels = [entity.label for part in read for one in part for entity in one.entities]
        spelled = dict(zip(labels, unify_labels(labels), strict=True))
        for sentence in (sentence for part in read for sentence in part):
            sentence.entities[:] = [e._replace(label=spelled[e.label]) for e in sentence.entities]
    types = [{entity.label for one in part for entity in one.entities} for part in read]
    for split, found in zip(splits, types, strict=True):
        if not found:
            raise InputError(
                f"The data leaves no entity for the {split} split. Add sentences with entities (a"
                " useful tagger needs hundreds, each followed by a blank line in CoNLL), or check"
                " --tag-column."
            )
    tag_set = TagSet(scheme, tuple(sorted(types[0] | types[1])))
    if not 1 < len(tag_set.names) <= MOST_TAGS:
        raise InputError(
            f"The data has {len(tag_set.names):,} different tag(s), and a tagger takes 2 to"
            f" {MOST_TAGS:,}. Check --tag-column."
        )
    if unseen := sorted((types[1] | types[2]) - types[0]):
        log.warning("No training sentence has the type(s) %s.", ", ".join(unseen)[:300])
    seen = {tuple(sentence.words) for sentence in read[0]}
    if repeated := sum(tuple(one.words) in seen for one in read[2] if one.entities):
        log.warning("%d test sentence(s) with entities are also training sentences.", repeated)
    tested = [sentence.document for sentence in parts["test"]]
    by_document = documents >= _FEWEST_DOCUMENTS and len(set(tested)) > 1
    return TaggedCorpus(tag_set, read[0], read[1], read[2], tested if by_document else None)


def with_some_joined(sentences: Sequence[Sentence]) -> list[Sentence]:
    """Every third sentence joins the one before, if that ends in a full stop or the like.

    A tagger that only ever saw single sentences would take a paragraph's later capitals for names.
    """
    joined: list[Sentence] = []
    for number, (words, entities) in enumerate(sentences):
        if number % 3 == 1 and joined[-1].words[-1] in _SENTENCE_ENDS:
            before, shift = joined.pop(), len(sentences[number - 1].words)
            moved = [Entity(start + shift, end + shift, label) for start, end, label in entities]
            words, entities = before.words + words, before.entities + moved
        joined.append(Sentence(words, entities))
    return joined
