"""An encoder with its tokeniser and its head, and the folder in which transformers keeps one."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from jaxtyping import PyTree

from wordlab.research.data.io.hub import ModelFiles
from wordlab.research.errors import InputError
from wordlab.research.files import replacing, write_json
from wordlab.research.models.encoders.bert import HEADS, Bert, BertConfig
from wordlab.research.models.encoders.layout import (
    FAMILIES,
    config_settings,
    from_tensors,
    read_config,
    to_tensors,
)
from wordlab.research.tasks.pretrained.heads import Head, read_head
from wordlab.research.tasks.pretrained.int8 import quantize
from wordlab.research.tasks.pretrained.pooling import Pooling, read_pooling
from wordlab.research.tasks.pretrained.tokenizer_files import (
    declared_length,
    read_wordpieces,
    write_wordpieces,
)
from wordlab.research.tasks.pretrained.tokenizers import WordPieces


@dataclass(frozen=True)
class Pretrained:
    config: BertConfig
    pieces: WordPieces
    pooling: Pooling
    weights: PyTree
    head: Head | None = None
    max_length: int | None = None
    """A limit on a text's tokens, where there is one below the model's."""

    @classmethod
    def read(cls, name: str, with_head: bool = False) -> Self:
        """From a folder or the Hugging Face hub. Training starts without the trained head."""
        files = ModelFiles(name)
        config = read_config(files.json("config.json"), name)
        pieces = read_wordpieces(files, FAMILIES[config.family])
        if pieces.size > config.vocabulary:
            raise InputError(
                f"The tokeniser of {name} has {pieces.size:,} tokens, and its model only"
                f" {config.vocabulary:,}. Take both from the same checkpoint."
            )
        empty = cls(config, pieces, read_pooling(files), {})
        if with_head:
            empty = replace(empty, head=read_head(files), max_length=declared_length(files))
        return replace(empty, weights=from_tensors(files.tensors(), empty.network, name))

    @classmethod
    def restore(cls, stored: dict[str, Any], weights: PyTree) -> Self:
        config, pooling = read_config(stored["shape"], "The run"), Pooling(**stored["pooling"])
        labels = stored["classes"]
        head = Head(labels=labels, **stored.get("head", {"kind": "classes"})) if labels else None
        return cls(config, WordPieces(**stored["pieces"]), pooling, weights, head)

    def stored(self) -> dict[str, Any]:
        """All but the weights, as JSON."""
        stored: dict[str, Any] = {
            "shape": config_settings(self.config),
            "pieces": self.pieces.stored(),
            "pooling": self.pooling._asdict(),
            "classes": list(self.head.labels) if self.head else [],
        }
        if self.head and self.head.kind != "classes":
            stored["head"] = {"kind": self.head.kind, "sigmoid": self.head.sigmoid}
        return stored

    @cached_property
    def fingerprint(self) -> str:
        """Runs store it. It leaves out the prompts, which no run trains with."""
        from wordlab.research.train.checkpoint import digest  # here, as it imports Orbax

        stored = self.stored()
        del stored["pooling"]["prompts"], stored["pooling"]["include_prompt"]
        return digest(self.weights, stored)

    @property
    def network(self) -> Bert:
        outputs = len(self.head.labels) if self.head else 0
        if self.head and self.head.kind == "tags":
            return Bert(self.config, tags=outputs)
        return Bert(self.config, outputs)

    @property
    def longest(self) -> int:
        """The most tokens in a text, with its marks."""
        return min(self.max_length or self.config.max_length, self.config.max_length)

    def in_int8(self) -> Self:
        """With the encoder's dense layers quantised. Only a `Reader` can run it."""
        return replace(self, weights={**self.weights, "encoder": quantize(self.weights["encoder"])})

    def without_heads(self) -> Self:
        weights = {name: part for name, part in self.weights.items() if name not in HEADS}
        return replace(self, weights=weights, head=None)

    def export(self, folder: Path) -> None:
        """Write what `from_pretrained` opens, in transformers and in sentence-transformers."""
        from safetensors.numpy import save

        family, kind = FAMILIES[self.config.family], "Model"
        if self.head:
            kind = self.head.architecture
        elif "words" in self.weights:
            kind = "ForPreTraining" if "follows" in self.weights else "ForMaskedLM"
        settings = {"architectures": [family.class_name + kind], **config_settings(self.config)}
        with replacing(folder / "model.safetensors") as scratch:
            scratch.write_bytes(save(to_tensors(self.weights, self.network), {"format": "pt"}))
        write_wordpieces(self.pieces, family, self.longest, folder)
        if self.pooling != Pooling() and not self.pooling.unsupported:
            self.pooling.write(folder, self.config.width)
        write_json(folder / "config.json", settings | (self.head.settings() if self.head else {}))
