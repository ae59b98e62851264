"""Defaults that depend on the data: what a source is like, and what a run says of them."""

import dataclasses
import itertools
import shlex
from collections.abc import Iterable, Mapping
from enum import Enum
from statistics import median
from typing import Any, NamedTuple, get_args, get_type_hints

import regex

from wordlab.research.data.datasets.sources import is_named
from wordlab.research.data.text.tokens import UNSPACED
from wordlab.research.runs.config import RunConfig, flag

_MOST_TEXTS, _MOST_WORDS = 100_000, 6_000_000
"""No rule asks for more, so no more is read."""
_UNSPACED = regex.compile(rf"[{UNSPACED}]")


class Traits(NamedTuple):
    """What the first texts of a source are like."""

    texts: int
    words: int
    length: float
    """The median number of words in a text."""
    classes: int
    marks_unknown: bool
    """Whether rare words are already replaced by `<unk>`, as in text that is tokenised."""


def traits_of(rows: Iterable[tuple[str, str, Any]]) -> Traits:
    """From `(text, label, split)`. Without spaces, two characters count as a word."""
    lengths, labels, words, marked = [], set(), 0, 0
    for text, label, _ in itertools.islice(rows, _MOST_TEXTS):
        unspaced = 0 if text.isascii() else len(_UNSPACED.findall(text))
        if length := len(text.split()) + unspaced // 2:
            lengths.append(length)
            labels.add(hash(label.strip().casefold()))
            marked += text.count("<unk>")
            if (words := words + length) > _MOST_WORDS:
                break
    classes = len(labels - {hash("")})
    return Traits(len(lengths), words, median(lengths or [0]), classes, marked > words / 1000)


def as_flags(settings: Mapping[str, Any]) -> str:
    """Settings as they are typed."""
    words = []
    for name, value in settings.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [flag(name), *_words(value)]
    return shlex.join(words)


def _words(value: Any) -> list[str]:
    if isinstance(value, tuple | list | set | frozenset | Mapping):
        parts = value.items() if isinstance(value, Mapping) else value
        return [word for part in parts for word in _words(part)]
    return [value.name if isinstance(value, Enum) else str(value)]


def _without_data(config: RunConfig, preset: str | None = None) -> RunConfig:
    """Only for an experiment that has both settings, which a `RunConfig` need not."""
    return dataclasses.replace(config, data="", preset=preset)  # type: ignore[call-arg]


def _brought(config: RunConfig, base: RunConfig) -> dict[str, Any]:
    """The defaults that `config` has and `base` lacks, unless a flag overrules them."""
    usual = {field.name: field.default for field in dataclasses.fields(base)} | {**base.tuned()}
    tuned = config.tuned().items()
    return {k: v for k, v in tuned if v != usual[k] and v == getattr(config, k)}


def defaults_note(config: RunConfig) -> str | None:
    """A line that gives, as flags, the settings that the data's name or a preset brings."""
    data, preset = getattr(config, "data", ""), getattr(config, "preset", None)
    if not hasattr(config, "preset") or not (preset or is_named(data)):
        return None
    unnamed = _without_data(config)
    if not (settings := _brought(config, unnamed)):
        return None
    if preset:
        return f"With --preset {preset}, this run has {as_flags(settings)}"
    note = f"--data {data} brings {as_flags(settings)}"
    presets = get_args(get_args(get_type_hints(type(config))["preset"])[0])
    offered = _brought(_without_data(config, data), unnamed) if data in presets else {}
    if not offered:
        return note
    rest = {name: value for name, value in settings.items() if name not in offered}
    return f"{note}. For other data, that is {as_flags({'preset': data, **rest})}"
