"""The settings that every experiment has, and how settings are checked, tuned and stored."""

import dataclasses
import os
import sys
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_type_hints

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError
from tyro.conf import Suppress

from wordlab.research.data.datasets.benchmarks import PUBLISHED_SPLITS
from wordlab.research.data.datasets.sources import TextSource, is_named
from wordlab.research.data.text.copies import SplitVersion
from wordlab.research.errors import InputError
from wordlab.research.files import user_path

Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, lt=1)]
Device = Literal["cpu", "gpu", "tpu"]
Texts = Annotated[tuple[str, ...], BeforeValidator(lambda x: (x,) if isinstance(x, str) else x)]


def _optimizer(name: str) -> str:
    from wordlab.research.algorithms.optimizers import checked_name  # here, as it imports JAX

    return name if name == "adamw" else checked_name(name)


OptimizerName = Annotated[str, AfterValidator(_optimizer)]

INVOCATION = (
    *("out", "stop_after", "max_minutes", "data_dir", "device", "parallel", "members", "profile"),
    *("coordinator", "hosts", "host_id", "join_seconds", "backup", "backup_minutes"),
)
"""These belong to one invocation: a resume neither restores nor compares them."""


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@cache
def _validators(cls: type) -> dict[str, TypeAdapter]:
    hints = get_type_hints(cls, include_extras=True)
    return {field.name: TypeAdapter(hints[field.name]) for field in dataclasses.fields(cls)}


@dataclass(frozen=True, kw_only=True)
class Checked:
    """A dataclass of flags, whose values are held to their annotations."""

    def __post_init__(self) -> None:
        for name in _validators(type(self)):  # type: ignore[arg-type]
            object.__setattr__(self, name, self._checked(name, getattr(self, name)))

    def _checked(self, name: str, value: Any) -> Any:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        try:
            return _validators(type(self))[name].validate_python(value)  # type: ignore[arg-type]
        except ValidationError as error:
            rule = error.errors()[0]["msg"].replace("Input", "It", 1).removeprefix("Value error, ")
            raise InputError(f"{flag(name)} cannot be {value!r}. {rule}.") from None

    def parsed(self, name: str, text: str) -> Any:
        """A value as it is typed after its flag."""
        if isinstance(getattr(self, name), tuple):
            return self._checked(name, text.split())
        return self._checked(name, None if text == "None" else text)


class _Tuned(type):
    """Lets `Config(data="trec")` bring the benchmark's settings, below those that are given."""

    def __call__(cls: Any, **given: Any) -> Any:
        if unknown := sorted(given.keys() - _validators(cls).keys()):
            raise InputError(f"Unknown setting {', '.join(unknown)}. --help lists the settings.")
        plain = type.__call__(cls, **given)
        config = type.__call__(cls, **{**plain.tuned(), **given})
        if config.sweep and config.pinned is None:
            pinned = given.keys() - {*config.chosen(), *INVOCATION, "pinned"}
            config = dataclasses.replace(config, pinned=tuple(sorted(pinned)))
        object.__setattr__(config, "_given", given)
        return config


@dataclass(frozen=True, kw_only=True)
class RunConfig(Checked, metaclass=_Tuned):
    """The flags of every experiment. A subclass's fields become further flags."""

    SOURCES: ClassVar[tuple[str, ...]] = ()
    """The settings that name input files. A resume compares their contents, not their paths."""
    WHEN_ABSENT: ClassVar[Mapping[str, Any]] = {}
    """For a setting that an older run did not store, the value that gives its behaviour, where that
    is not today's default. The base classes' entries count too."""

    out: str | None = None
    """The run folder; by default one under runs/. The same command again resumes it."""
    seed: Seed = 0
    """Seeds the weights and the order of the examples."""
    seeds: Annotated[int, Field(ge=1, le=4096)] = 1
    """Train this many members, with consecutive seeds, and report their mean."""
    sweep: Texts = ()
    """NAME=A,B,C trains with each value of a setting, and ranks them. Several are crossed."""
    pinned: Annotated[tuple[str, ...] | None, Suppress] = None
    """No flag. What a sweep was given at its default, so that no swept value retunes it."""
    data_seed: Seed = 0
    """Fixes what all members share, such as the splits."""
    stop_after: Whole | None = None
    """Pause at this step."""
    max_minutes: NonNegative | None = None
    """Pause after this long."""
    device: Device | None = None
    """Where to run; by default the best device that JAX finds."""
    parallel: Literal["jit", "pmap"] = "jit"
    """How a step is shared among several devices."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of training: the device's own products, true float32, or activations in bfloat16 too."""
    members: Literal["vmap", "turns"] | None = None
    """Run seeds and settings as one vmap, or in turn; by default the faster way."""
    backup: str | None = None
    """A folder on a lasting disk, such as Drive. The run is copied there, and restored if lost."""
    backup_minutes: NonNegative = 15
    """The least time between two such copies."""
    profile: bool = False
    """Write a trace of a few steps to RUN/profile, for Perfetto or TensorBoard."""
    coordinator: str | None = None
    """For several hosts: HOST:PORT of host 0, or `auto` on a TPU pod and under Slurm."""
    hosts: Count | None = None
    """How many hosts share the run."""
    host_id: Whole | None = None
    """This host's number, from 0."""
    join_seconds: Count = 120
    """How long to wait for the other hosts."""
    data_dir: str | None = None
    """Where benchmarks are kept; by default $WORDLAB_DATA, else your cache folder."""

    @classmethod
    def user_file(cls) -> Path | None:
        """The file that defines this class, unless it is one of wordlab's own experiments."""
        module = sys.modules.get(cls.__module__)
        path = Path(getattr(module, "__file__", None) or "notebook.py").resolve()
        return None if path.parent == Path(__file__).resolve().parents[2] / "experiments" else path

    @classmethod
    def experiment_name(cls) -> str:
        """A user's experiment keeps its `.py`, so that it is never taken for a built-in one."""
        path = cls.user_file()
        return f"{path.stem}.py" if path else cls.__module__.rpartition(".")[2]

    @property
    def experiment(self) -> str:
        return self.experiment_name()

    @classmethod
    def restored(cls, saved: Mapping[str, Any], **changes: Any) -> Self:
        """The settings of a stored `config.json`. It cannot say where to write or connect."""
        older = ChainMap(*(vars(base).get("WHEN_ABSENT", {}) for base in cls.__mro__))
        stored = {name: value for name, value in saved.items() if name not in INVOCATION}
        return cls(**{**older, **stored, **changes})

    def all_seeds(self) -> range:
        return range(self.seed, self.seed + self.seeds)

    def tuned(self) -> Mapping[str, Any]:
        """The defaults that these settings' benchmark brings. An experiment overrides this."""
        return {}

    def suited_preset(self) -> str | None:
        """The `preset` that suits a user's data. An experiment with presets overrides this."""
        return None

    def with_suited_preset(self) -> Self:
        """These settings over that preset, unless a `preset` was given or the data has a name."""
        given = vars(self)["_given"]
        if "preset" in given or not hasattr(self, "preset") or is_named(getattr(self, "data", "")):
            return self
        try:
            preset = self.suited_preset()
        except InputError:  # the experiment's own reading will say what is wrong
            return self
        return type(self)(**{**given, "preset": preset}) if preset else self

    def settings(self) -> dict[str, Any]:
        """All that decides the result."""
        return {k: v for k, v in dataclasses.asdict(self).items() if k not in INVOCATION}

    def chosen(self) -> dict[str, Any]:
        """The settings that are pinned, or not at their defaults."""
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        defaults.update(self.tuned(), pinned=self.pinned)
        pinned = self.pinned or ()
        return {k: v for k, v in self.settings().items() if v != defaults[k] or k in pinned}

    def with_absolute_paths(self) -> Self:
        """So that the run resumes from any working directory."""

        def absolute(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(absolute, value))
            is_path = value and not is_named(value) and user_path(value).exists()
            return str(user_path(value).resolve()) if is_path else value

        paths = {name: absolute(getattr(self, name)) for name in self.SOURCES}
        return dataclasses.replace(self, **paths)


@dataclass(frozen=True, kw_only=True)
class SplitConfig(RunConfig):
    """For an experiment that draws validation or test rows."""

    WHEN_ABSENT: ClassVar[Mapping[str, Any]] = {"split_version": 1}

    split_version: SplitVersion = 2
    """2 keeps near copies of a text on one side of a split; 1 only exact copies."""

    def tuned(self) -> Mapping[str, Any]:
        return {"split_version": 1} if getattr(self, "data", "") in PUBLISHED_SPLITS else {}


@dataclass(frozen=True, kw_only=True)
class TextConfig(RunConfig):
    SOURCES: ClassVar[tuple[str, ...]] = ("data",)

    data: str = "wikipedia_topics"
    """A file, a folder, a built-in or benchmark name, or tfds:NAME."""
    text_column: str = "text"
    """The column of a table that holds the texts, in any letter case."""
    label_column: str = "label"
    """The column that holds the labels."""
    encoding: str | None = None
    """The files' text encoding; by default it is detected."""
    sheet: str | None = None
    """The sheet of a workbook; by default the visible one that has the columns."""

    def source(self) -> TextSource:
        return TextSource(
            self.data, self.text_column, self.label_column, self.encoding, self.data_dir, self.sheet
        )
