"""A decoder with its tokeniser, and the folder in which transformers keeps one."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import PyTree

from wordlab.research import shards
from wordlab.research.data.io.hub import ModelFiles, write_tensors
from wordlab.research.errors import InputError
from wordlab.research.files import replacing, write_json
from wordlab.research.models.decoders.causal_lm import CausalLM
from wordlab.research.models.decoders.family import DecoderFamily
from wordlab.research.models.decoders.layout import from_tensors, read_config, to_tensors
from wordlab.research.models.tensors import Place
from wordlab.research.tasks.decoders.tokenizer import DecoderTokenizer
from wordlab.research.tasks.pretrained.checkpoints import is_decoder
from wordlab.research.tasks.pretrained.pooling import FILES
from wordlab.research.train import hosts

_KEPT = (
    "generation_config.json",
    "special_tokens_map.json",
    "chat_template.*",
    "additional_chat_templates/*.jinja",
)


@dataclass(frozen=True)
class PretrainedDecoder:
    family: DecoderFamily
    network: CausalLM
    max_length: int
    tokenizer: DecoderTokenizer
    weights: PyTree
    settings: Mapping[str, Any]
    """What `config.json` holds."""
    kept_files: Mapping[Path, bytes]
    """Those that a saved copy has as they were, such as the chat template."""
    as_base: Path | str | None
    """How an adapter names the checkpoint that was read."""

    @classmethod
    def read(cls, name: str, place: Place = np.asarray) -> Self:
        """From a folder or the Hugging Face hub."""
        files = ModelFiles(name)
        if not is_decoder(settings := files.json("config.json")):
            raise InputError(
                f"{name} is no decoder, so it cannot predict the next token. Choose one such as"
                " distilbert/distilgpt2 or HuggingFaceTB/SmolLM2-135M. An encoder is tuned by the"
                " experiment bert."
            )
        family, network, max_length = read_config(settings, name)
        files.require_cached(files.folder / "tokenizer_config.json")
        tokenizer = DecoderTokenizer(files, family, network.vocabulary)
        weights = from_tensors(files.tensors(), family, network, name, place)
        kept = {path.relative_to(files.folder): path.read_bytes() for path in _kept(files.folder)}
        return cls(family, network, max_length, tokenizer, weights, settings, kept, files.as_base)

    def export(self, folder: Path) -> None:
        """Write what `from_pretrained` opens, in float32. Of split weights, every host gives its
        parts, and the first writes."""
        tensors = to_tensors(self.weights, self.family, self.network)
        if any(map(shards.is_split, jax.tree.leaves(self.weights))) and not hosts.is_primary():
            deque(tensors, maxlen=0)
            return
        write_tensors(folder, tensors)
        for path in (*_kept(folder), *(folder / name for name in (*FILES, "adapter_config.json"))):
            path.unlink(missing_ok=True)  # of a model that was saved here before
        for path, content in self.kept_files.items():
            with replacing(folder / path) as scratch:
                scratch.write_bytes(content)
        self.tokenizer.write(folder, self.max_length)
        dropped = ("transformers_weights", "tokenizer_class", "_name_or_path")
        settings = {key: value for key, value in self.settings.items() if key not in dropped}
        settings |= {key: "float32" for key in ("dtype", "torch_dtype") if key in settings}
        write_json(folder / "config.json", settings | {"architectures": [self.family.architecture]})


def _kept(folder: Path) -> list[Path]:
    return [path for pattern in _KEPT for path in folder.glob(pattern)]
