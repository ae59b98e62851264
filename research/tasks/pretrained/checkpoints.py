"""A BERT with its tokeniser, and the folder in which transformers keeps one."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from jaxtyping import PyTree

from wordlab.research.data.io.hub import ModelFiles
from wordlab.research.errors import InputError
from wordlab.research.files import replacing, write_json
from wordlab.research.models.encoders.bert import Bert, BertConfig
from wordlab.research.models.encoders.bert_layout import (
    from_tensors,
    read_shape,
    shape_settings,
    to_tensors,
)
from wordlab.research.tasks.pretrained.pooling import Pooling, read_pooling
from wordlab.research.tasks.pretrained.tokenizers import WordPieces, read_wordpieces
from wordlab.research.train.checkpoint import digest


@dataclass(frozen=True)
class Pretrained:
    shape: BertConfig
    pieces: WordPieces
    pooling: Pooling
    weights: PyTree
    classes: Sequence[str] = ()

    @classmethod
    def read(cls, name: str) -> Self:
        """From a folder, or from the Hugging Face hub."""
        files = ModelFiles(name)
        shape, pieces = read_shape(files.json("config.json"), name), read_wordpieces(files)
        if len(pieces.names) > shape.vocabulary:
            raise InputError(
                f"The tokeniser of {name} has {len(pieces.names):,} tokens, and its model only"
                f" {shape.vocabulary:,}. Take both from the same checkpoint."
            )
        return cls(shape, pieces, read_pooling(files), from_tensors(files.tensors(), shape, name))

    @classmethod
    def restore(cls, stored: dict[str, Any], weights: PyTree) -> Self:
        shape, pooling = read_shape(stored["shape"], "The run"), Pooling(**stored["pooling"])
        return cls(shape, WordPieces(**stored["pieces"]), pooling, weights, stored["classes"])

    def stored(self) -> dict[str, Any]:
        """All but the weights, as JSON."""
        return {
            "shape": shape_settings(self.shape),
            "pieces": self.pieces.stored(),
            "pooling": self.pooling._asdict(),
            "classes": list(self.classes),
        }

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.weights, self.stored())

    @property
    def network(self) -> Bert:
        return Bert(self.shape, len(self.classes))

    def export(self, folder: Path) -> None:
        """Write what `from_pretrained` opens, in transformers and in sentence-transformers."""
        from safetensors.numpy import save

        kind, labels = "Model", {}
        if self.classes:
            kind, labels = "ForSequenceClassification", dict(enumerate(self.classes))
        elif "words" in self.weights:
            kind = "ForPreTraining" if "follows" in self.weights else "ForMaskedLM"
        settings = {"architectures": [f"Bert{kind}"], **shape_settings(self.shape)}
        if labels:
            settings |= {"id2label": labels, "label2id": {v: k for k, v in labels.items()}}
        tensors = to_tensors(self.weights, self.shape, len(self.classes))
        with replacing(folder / "model.safetensors") as scratch:
            scratch.write_bytes(save(tensors, {"format": "pt"}))
        with replacing(folder / "tokenizer.json") as scratch:
            scratch.write_text(json.dumps(self.pieces.tokenizer))
        limit = {"model_max_length": self.shape.max_length}
        write_json(folder / "tokenizer_config.json", self.pieces.settings() | limit)
        if self.pooling != Pooling() and not self.pooling.unsupported:
            self.pooling.write(folder, self.shape.width)
        write_json(folder / "config.json", settings)
