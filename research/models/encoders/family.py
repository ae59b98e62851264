"""How transformers stores the encoders of one family."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Family:
    """Each weight map goes from the path of a module of `Bert` to its name in transformers."""

    model_type: str
    class_name: str
    """How the names of its classes begin, as in `BertForMaskedLM`."""
    prefix: str
    """Stands before the encoder's tensors in a checkpoint that has a head."""
    roots: tuple[str, ...] = ("embeddings", "encoder", "transformer")
    """How the names of the encoder's tensors begin, after that."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """The key in `config.json` for each field of `BertConfig` that is stored there."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The fields in which the family differs from BERT, unless `config.json` says otherwise."""
    special_tokens: Mapping[str, str]
    """Their spellings, unless the tokeniser's files give others."""
    encoder: Mapping[str, str]
    """The weights under `prefix`, apart from the layers."""
    layers: str
    layer: Mapping[str, str]
    """The weights of one layer, under `prefix`, `layers` and its number. Modules with the same
    name share a tensor, one after another."""
    pretraining_heads: Mapping[str, str]
    classifier: Mapping[str, str]
    """The head for a whole text, which may bring a pooler of its own."""
    tagger: Mapping[str, str] = field(default_factory=lambda: {"tagger": "classifier"})
    pooled: tuple[str, ...] = ("classifier",)
    """The heads that cannot do without the pooler."""
