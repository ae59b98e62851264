"""A `Bert`'s shape and weights, to and from the settings and tensors of transformers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from wordlab.research.errors import InputError
from wordlab.research.models.blocks import ACTIVATIONS
from wordlab.research.models.encoders.bert import HEADS, BertConfig

_SIZES = {
    "hidden_size": "width",
    "num_attention_heads": "heads",
    "intermediate_size": "feed_forward",
    "num_hidden_layers": "layers",
    "vocab_size": "vocabulary",
    "max_position_embeddings": "max_length",
    "type_vocab_size": "token_types",
}
_RENAMED = {"gamma": "weight", "beta": "bias"}

Layout = dict[str, tuple[str, tuple[int, ...]]]
"""For each of our weights, the name and the shape of its tensor."""


def read_shape(settings: Mapping[str, Any], source: str) -> BertConfig:
    if (kind := settings.get("model_type", "bert")) != "bert":
        raise InputError(
            f"{source} is a {kind} model, not a BERT. Choose one whose config.json has"
            ' "model_type": "bert", such as google-bert/bert-base-uncased.'
        )
    for name in _SIZES:
        if type(settings.get(name)) is not int or settings[name] < 1:
            raise InputError(f"{source} is not a BERT: its config.json gives no {name}.")
    known: dict[str, tuple[Any, ...]] = {
        "hidden_act": tuple(ACTIVATIONS),
        "position_embedding_type": ("absolute",),
        "is_decoder": (False,),
    }
    for name, values in known.items():
        if settings.get(name, values[0]) not in values:
            raise InputError(
                f"{source} is a variant of BERT that wordlab does not run: its {name} is"
                f" {settings[name]!r}. Choose another checkpoint."
            )
    return BertConfig(
        **{ours: settings[theirs] for theirs, ours in _SIZES.items()},
        activation=settings.get("hidden_act", "gelu"),
        epsilon=settings.get("layer_norm_eps", 1e-12),
    )


def shape_settings(shape: BertConfig) -> dict[str, Any]:
    return {
        "model_type": "bert",
        **{theirs: getattr(shape, ours) for theirs, ours in _SIZES.items()},
        "intermediate_size": shape.feed_forward or 4 * shape.width,
        "hidden_act": shape.activation,
        "layer_norm_eps": shape.epsilon,
    }


def _layout(shape: BertConfig, classes: int) -> Layout:
    width, inner, layers = shape.width, shape.feed_forward or 4 * shape.width, shape.layers
    layout: Layout = {"words/bias": ("cls.predictions.bias", (shape.vocabulary,))}

    def dense(ours: str, theirs: str, inputs: int = width, outputs: int = width) -> None:
        layout[f"{ours}/kernel"] = f"{theirs}.weight", (outputs, inputs)
        layout[f"{ours}/bias"] = f"{theirs}.bias", (outputs,)

    def norm(ours: str, theirs: str) -> None:
        layout[f"{ours}/scale"] = f"{theirs}.LayerNorm.weight", (width,)
        layout[f"{ours}/bias"] = f"{theirs}.LayerNorm.bias", (width,)

    tables = {"tokens": "word", "positions": "position", "segments": "token_type"}
    sizes = shape.vocabulary, shape.max_length, shape.token_types
    for (ours, theirs), rows in zip(tables.items(), sizes, strict=True):
        layout[f"{ours}/embedding"] = f"bert.embeddings.{theirs}_embeddings.weight", (rows, width)
    norm("norm", "bert.embeddings")
    for index in range(layers):
        ours, theirs = f"encoder/layers_{index}", f"bert.encoder.layer.{index}"
        for part in ("query", "key", "value"):
            dense(f"{ours}/own/{part}", f"{theirs}.attention.self.{part}")
        dense(f"{ours}/own/output", f"{theirs}.attention.output.dense")
        norm(f"{ours}/around_own/norm", f"{theirs}.attention.output")
        dense(f"{ours}/widen", f"{theirs}.intermediate.dense", outputs=inner)
        dense(f"{ours}/narrow", f"{theirs}.output.dense", inputs=inner)
        norm(f"{ours}/around_feed/norm", f"{theirs}.output")
    dense("pooler", "bert.pooler.dense")
    dense("words/dense", "cls.predictions.transform.dense")
    norm("words/norm", "cls.predictions.transform")
    dense("follows", "cls.seq_relationship", outputs=2)
    if classes:
        dense("classifier", "classifier", outputs=classes)
    return layout


def _modern(name: str) -> str:
    stem, _, last = name.rpartition(".")
    prefix = "bert." if stem.startswith(("embeddings", "encoder", "pooler")) else ""
    return f"{prefix}{stem}.{_RENAMED.get(last, last)}"


def from_tensors(tensors: Mapping[str, np.ndarray], shape: BertConfig, source: str) -> PyTree:
    """The encoder, and the heads of pretraining that are there. A classifier is left behind."""
    found = {_modern(name): tensor for name, tensor in tensors.items()}
    layout = _layout(shape, 0)
    present = {ours.partition("/")[0] for ours, (theirs, _) in layout.items() if theirs in found}
    weights = {}
    for ours, (theirs, size) in layout.items():
        if (part := ours.partition("/")[0]) in HEADS and part not in present:
            continue
        if theirs not in found:
            raise InputError(
                f"{source} lacks the tensor {theirs}. Download or save the checkpoint again."
            )
        if found[theirs].shape != size:
            raise InputError(
                f"In {source}, the tensor {theirs} has the shape {found[theirs].shape}, but"
                f" config.json calls for {size}. Take both files from the same model."
            )
        tensor = found.pop(theirs)
        weights[ours] = np.ascontiguousarray(tensor.T if "kernel" in ours else tensor, np.float32)
    output = found.get("cls.predictions.decoder.weight", weights["tokens/embedding"])
    if not np.array_equal(output, weights["tokens/embedding"]):
        raise InputError(f"{source} does not tie its output to its embeddings, as BERT does.")
    return unflatten_dict(weights, sep="/")


def to_tensors(weights: PyTree, shape: BertConfig, classes: int) -> dict[str, np.ndarray]:
    layout = _layout(shape, classes)
    return {
        layout[ours][0]: np.ascontiguousarray(array.T if "kernel" in ours else array)
        for ours, array in flatten_dict(weights, sep="/").items()
    }
