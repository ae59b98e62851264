"""A checkpoint's `config.json`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from wordlab.research.errors import InputError


@dataclass(frozen=True)
class ConfigFile:
    """The settings in `config.json`, which are checked as they are read. Null counts as absent."""

    settings: Mapping[str, Any]
    source: str

    def number(self, key: str, default: Any = None, kind: Any = int) -> Any:
        value = default if self.settings.get(key) is None else self.settings[key]
        if not isinstance(value, kind) or value <= 0:
            raise self.misfit(key, "a positive number")
        return value

    def real(self, key: str, default: float | None = None) -> float:
        return float(self.number(key, default, int | float))

    def choice(self, key: str, default: Any, *others: Any) -> Any:
        value = default if self.settings.get(key) is None else self.settings[key]
        if value not in (default, *others):
            known = " or ".join(map(repr, dict.fromkeys((default, *others))))
            raise InputError(
                f"{self.source} has the {key} {value!r}, which wordlab does not run. Choose a"
                f" checkpoint whose {key} is {known}."
            )
        return value

    def section(self, key: str) -> "ConfigFile":
        if not isinstance(given := self.settings.get(key) or {}, Mapping):
            raise self.misfit(key, "a table of settings")
        return ConfigFile(given, self.source)

    def misfit(self, key: str, wanted: str) -> InputError:
        return InputError(
            f"In the config.json of {self.source}, {key} should be {wanted}, not"
            f" {self.settings.get(key)!r}. Download or save the checkpoint again."
        )
