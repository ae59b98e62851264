"""An encoder with its tokeniser and its head, and the folder in which transformers keeps one."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import PyTree

from wordlab.research.data.io.hub import EXPORT, ModelFiles
from wordlab.research.data.io.peft import OF_RUN
from wordlab.research.errors import InputError
from wordlab.research.files import replacing, write_json
from wordlab.research.models.decoders.layout import DECODERS
from wordlab.research.models.encoders.bert import HEADS, Bert
from wordlab.research.models.encoders.layout import (
    FAMILIES,
    Architecture,
    config_settings,
    from_tensors,
    network,
    read_config,
    to_tensors,
)
from wordlab.research.models.encoders.modernbert import unrun_head
from wordlab.research.models.tensors import Place
from wordlab.research.tasks.pretrained.heads import Head, read_head
from wordlab.research.tasks.pretrained.int8 import quantize
from wordlab.research.tasks.pretrained.pooling import (
    FILES,
    LATER_FIELDS,
    Pooling,
    module_files,
    read_pooling,
    uncached_file,
)
from wordlab.research.tasks.pretrained.tokenizer_files import (
    declared_length,
    read_wordpieces,
    write_wordpieces,
)
from wordlab.research.tasks.pretrained.tokenizers import WordPieces

log = logging.getLogger(__name__)

DESCRIPTION = "bert.json"
"""Where a `bert` run keeps what `stored` gives."""


def is_decoder(settings: Mapping[str, Any]) -> bool:
    """Whether a `config.json` is a decoder's, even of a family that wordlab does not run."""
    kind, classes = str(settings.get("model_type", "bert")), str(settings.get("architectures"))
    writes = "ForCausalLM" in classes or "LMHeadModel" in classes
    return kind in DECODERS or (writes and kind not in FAMILIES)


@dataclass(frozen=True)
class Pretrained:
    config: Architecture
    pieces: WordPieces
    pooling: Pooling
    weights: PyTree
    head: Head | None = None
    max_length: int | None = None
    """A limit on a text's tokens, where there is one below the model's."""
    module_files: Mapping[str, bytes] | None = None
    """Those of a pooling that wordlab cannot follow, which a saved copy keeps as they are."""
    head_needs: str = ""
    """What wordlab lacks for a trained head that was left out."""
    as_base: Path | str | None = None
    """How an adapter names the checkpoint that was read."""

    @classmethod
    def read(cls, name: str, with_head: bool = False, place: Place = np.asarray) -> Self:
        """From a folder or the Hugging Face hub. Training starts without the trained head."""
        files = ModelFiles(name)
        if is_decoder(settings := files.json("config.json")):
            raise InputError(
                f"{name} is a decoder, which writes text, and here an encoder is needed. Choose one"
                " such as sentence-transformers/all-MiniLM-L6-v2. A decoder is tuned by the"
                " experiment language_model."
            )
        config = read_config(settings, name, strict=not files.legacy)
        files.require_cached(files.folder / "tokenizer_config.json")
        pieces = read_wordpieces(files, FAMILIES[config.family], config.vocabulary)
        pooling, tensors = read_pooling(files), files.tensors()
        kept = module_files(files) if pooling.lacking else None
        unrun, unread = unrun_head(settings)
        tensors = {key: x for key, x in tensors.items() if not key.startswith(unread)}
        base = None if "head." in unread else files.as_base  # PEFT would build another head
        empty = cls(config, pieces, pooling, {}, module_files=kept, as_base=base)
        own = files.adapter.json(OF_RUN) if files.adapter else {}
        if with_head:
            head, needs = read_head(files, tensors)
            if "classifier." in unread and head:
                head, needs = None, unrun
            if why := needs or ("ForMaskedLM" in str(settings.get("architectures")) and unrun):
                log.warning("The head of %s is left out: wordlab does not run %s.", name, why)
            limit = own.get("max_length") or declared_length(files)
            empty = replace(empty, head=head, head_needs=needs, max_length=limit)
        weights = from_tensors(tensors, empty.network, name, not files.legacy, place)
        if own:
            pooling = Pooling(**own["pooling"])
        elif not (pooling.lacking or files.legacy):
            pooling = _with_doubts(pooling, files, tensors, "words" in weights)
        return replace(empty, weights=weights, pooling=pooling)

    @classmethod
    def restore(cls, stored: dict[str, Any], weights: PyTree) -> Self:
        config, pooling = read_config(stored["shape"], "The run"), Pooling(**stored["pooling"])
        labels = stored["classes"]
        head = Head(labels=labels, **stored.get("head", {"kind": "classes"})) if labels else None
        pieces = WordPieces(**stored["pieces"])
        longest, needs = stored.get("max_length"), stored.get("head_needs", "")
        return cls(config, pieces, pooling, weights, head, longest, head_needs=needs)

    def stored(self) -> dict[str, Any]:
        """All but the weights, as JSON."""
        stored: dict[str, Any] = {
            "shape": config_settings(self.config),
            "pieces": self.pieces.stored(),
            "pooling": self.pooling.stored(),
            "classes": list(self.head.labels) if self.head else [],
        }
        if self.head and self.head.kind != "classes":
            stored["head"] = {"kind": self.head.kind, "sigmoid": self.head.sigmoid}
        return stored

    @cached_property
    def fingerprint(self) -> str:
        """Runs store it. It leaves out the prompts and the pooling's `LATER_FIELDS`."""
        from wordlab.research.train.checkpoint import digest  # here, as it imports Orbax

        stored = self.stored()
        for name in ("prompts", "include_prompt", *LATER_FIELDS):
            stored["pooling"].pop(name, None)
        return digest(self.weights, stored)

    @property
    def network(self) -> Bert:
        outputs = len(self.head.labels) if self.head else 0
        if self.head and self.head.kind == "tags":
            return network(self.config, tags=outputs)
        return network(self.config, outputs)

    @property
    def is_sentence_encoder(self) -> bool:
        """Whether it declares its vectors, and has no head."""
        return self.pooling != Pooling() and not (self.head or self.head_needs)

    @property
    def longest(self) -> int:
        """The most tokens in a text, with its marks."""
        return min(self.max_length or self.config.max_length, self.config.max_length)

    def in_int8(self) -> Self:
        """With the encoder's dense layers quantised. Only a `Reader` can run it."""
        return replace(self, weights={**self.weights, "encoder": quantize(self.weights["encoder"])})

    def without_heads(self) -> Self:
        weights = {name: part for name, part in self.weights.items() if name not in HEADS}
        return replace(self, weights=weights, head=None, head_needs="")

    def with_weights(self, weights: PyTree) -> Self:
        """With other weights, less any head that `init` made and that was never trained.

        Biases start at zero, and any gradient moves them.
        """

        def is_blank(head: PyTree) -> bool:
            return not any(x.any() for keys, x in flatten_dict(head).items() if keys[-1] == "bias")

        blank = {name for name in weights.keys() & HEADS if is_blank(weights[name])}
        blank -= {name for name in blank & self.weights.keys() if is_blank(self.weights[name])}
        pooled = {"follows", *FAMILIES[self.config.family].pooled}
        if weights.keys() & pooled - blank:  # they learnt from what it gives
            blank.discard("pooler")
        elif "classifier" in blank:
            blank.add("pooler")
        if blank:
            message = "Left out as never trained, since their biases are all zero: the heads %s."
            log.warning(message, ", ".join(sorted(blank)))
        kept = {name: part for name, part in weights.items() if name not in blank}
        head = None if blank & {"classifier", "tagger"} else self.head
        return replace(self, weights=kept, head=head)

    def export(self, folder: Path) -> None:
        """Write what `from_pretrained` opens, in transformers and in sentence-transformers."""
        from safetensors.numpy import save

        if self.head_needs:
            message = "The copy in %s has no trained head: wordlab does not run %s."
            log.warning(message, folder, self.head_needs)
        family, kind = FAMILIES[self.config.family], "Model"
        if self.head:
            kind = self.head.architecture
        elif "words" in self.weights:
            kind = "ForPreTraining" if "follows" in self.weights else "ForMaskedLM"
        settings = {"architectures": [family.class_name + kind], **config_settings(self.config)}
        with replacing(folder / "model.safetensors") as scratch:
            scratch.write_bytes(save(to_tensors(self.weights, self.network), {"format": "pt"}))
        longest = self.longest
        for name in (*FILES, "adapter_config.json"):  # of a model that was saved here before
            (folder / name).unlink(missing_ok=True)
        if self.module_files:
            longest = min(longest, self.pooling.max_length or longest)
            for name, content in self.module_files.items():
                with replacing(folder / name) as scratch:
                    scratch.write_bytes(content)
        elif self.pooling != Pooling():
            self.pooling.write(folder, self.config.width)
        write_wordpieces(self.pieces, family, longest, folder)
        write_json(folder / "config.json", settings | (self.head.settings() if self.head else {}))


def _with_doubts(
    pooling: Pooling, files: ModelFiles, tensors: Collection[str], fills_masks: bool
) -> Pooling:
    """With any sign, outside the pooling's own files, that the authors' vectors are others."""
    settings = files.json("config.json")
    if "ColBERT" in str(settings.get("architectures")) or "linear.weight" in tensors:
        return pooling._replace(obstacle="a projection of each token, as in ColBERT")
    if code := (settings.get("auto_map") or {}).get("AutoModel"):
        return pooling._replace(obstacle=f"the code of {code}")
    if (
        files.root.name == EXPORT and not files.modules
    ):  # an older run's export has only the encoder
        described = files.json(files.root.parent / DESCRIPTION).get("pooling", {})
        return pooling._replace(obstacle=described.get("unsupported", ""))
    if (uncached := uncached_file(files)) and not files.modules:
        if any(name.startswith("classifier.") for name in tensors):
            return pooling
        if fills_masks:  # which sentence encoders seldom do
            message = "The hub cannot be asked if %s has a %s. Vectors are the mean of the tokens."
            log.warning(message, files.name, uncached)
            return pooling
    return pooling._replace(uncached=uncached)
