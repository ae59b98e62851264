"""How transformers stores the decoders of one family."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from wordlab.research.models.config_file import ConfigFile
from wordlab.research.models.decoders.causal_lm import CausalLM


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
