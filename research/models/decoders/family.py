"""How transformers stores the decoders of one family."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from wordlab.research.errors import InputError
from wordlab.research.models.decoders.causal_lm import CausalLM


@dataclass(frozen=True)
class ConfigFile:
    """The settings in `config.json`, which are checked as they are read. Null counts as absent."""

    settings: Mapping[str, Any]
    source: str

    def number(self, key: str, default: Any = None, kind: Any = int) -> Any:
        value = default if self.settings.get(key) is None else self.settings[key]
        if not isinstance(value, kind) or value <= 0:
            raise InputError(
                f"In the config.json of {self.source}, {key} should be a positive number, not"
                f" {value!r}. Download or save the checkpoint again."
            )
        return value

    def real(self, key: str, default: float | None = None) -> float:
        return float(self.number(key, default, int | float))

    def choice(self, key: str, default: Any, *others: Any) -> Any:
        value = default if self.settings.get(key) is None else self.settings[key]
        if value not in (default, *others):
            known = " or ".join(map(repr, dict.fromkeys((default, *others))))
            raise InputError(
                f"{self.source} has the {key} {value!r}, which wordlab does not run. Choose a"
                f" checkpoint with {known}."
            )
        return value


@dataclass(frozen=True, kw_only=True)
class DecoderFamily:
    """Each weight map goes from the path of a module of `CausalLM` to its name in transformers."""

    model_type: str
    class_name: str
    """How the names of its classes begin."""
    architecture: str
    """The class that has the head for the next token."""
    build: Callable[[ConfigFile], tuple[CausalLM, int]]
    """The network, and the most tokens that it reads."""
    special_tokens: Mapping[str, str]
    """Their spellings, unless the tokeniser's files give others."""
    prefix: str
    """Stands before all tensors but the head's, in a checkpoint that has a head."""
    decoder: Mapping[str, str]
    """The weights under `prefix`, apart from the layers."""
    layers: str
    layer: Mapping[str, str]
    """The weights of one layer. Modules with the same name share a tensor, side by side."""
    transposed: bool
    """Whether the layers' kernels are stored as [outputs, inputs]."""
    buffers: tuple[str, ...]
    """The ends of the names of constants, which older versions saved among the weights."""
