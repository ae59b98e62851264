"""A `CausalLM` and its weights, to and from the `config.json` and tensors of transformers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from wordlab.research import shards
from wordlab.research.errors import InputError
from wordlab.research.models.config_file import ConfigFile
from wordlab.research.models.decoders.causal_lm import CausalLM
from wordlab.research.models.decoders.family import DecoderFamily
from wordlab.research.models.decoders.gpt2 import GPT2
from wordlab.research.models.decoders.llama import LLAMA
from wordlab.research.models.tensors import (
    Place,
    Shape,
    Tensor,
    checked,
    holds,
    read_weight,
    refuse_quantised,
)

DECODERS = {family.model_type: family for family in (GPT2, LLAMA)}

_HEAD = "lm_head.weight"


def read_config(settings: Mapping[str, Any], source: str) -> tuple[DecoderFamily, CausalLM, int]:
    """The family, the network, and the most tokens that it reads."""
    config = ConfigFile(settings, source)
    family = DECODERS[config.choice("model_type", *DECODERS)]
    refuse_quantised(settings, source)
    for name in settings.get("architectures") or ():
        if name not in (family.architecture, f"{family.class_name}Model"):
            raise InputError(
                f"{source} is a {name}, and wordlab runs a decoder only with its head for the next"
                f" token. Choose a {family.architecture}, such as the one that it was tuned from."
            )
    if code := (settings.get("auto_map") or {}).get("AutoModelForCausalLM"):
        raise InputError(
            f"{source} needs code of its own, {code}, which wordlab does not run. If it is a plain"
            f" {family.class_name}, remove auto_map from its config.json."
        )
    return family, *family.build(config)


def weight_shapes(model: CausalLM) -> dict[str, Shape]:
    """By each weight's path. The layers are alike, so only one is traced."""
    init, tokens = model.clone(layers=1).init, np.zeros((1, 1), np.int32)
    weights = jax.eval_shape(lambda: init(jax.random.key(0), tokens))["params"]
    weights |= {f"layers_{index}": weights["layers_0"] for index in range(model.layers)}
    return {path: leaf.shape for path, leaf in flatten_dict(weights, sep="/").items()}


def module_names(family: DecoderFamily, model: CausalLM) -> dict[str, str]:
    """The name in transformers of each module."""
    names = dict(family.decoder)
    for index in range(model.layers):
        for ours, theirs in family.layer.items():
            names[f"layers_{index}/{ours}"] = f"{family.layers}.{index}.{theirs}"
    names = {ours: f"{family.prefix}.{theirs}" for ours, theirs in names.items()}
    return names | {"head": "lm_head"}


def _layout(family: DecoderFamily, model: CausalLM) -> dict[str, dict[str, Shape]]:
    """For each tensor, the weights that it holds, side by side."""
    layout, shapes = defaultdict[str, dict[str, Shape]](dict), weight_shapes(model)
    for ours, theirs in module_names(family, model).items():
        for leaf in ("embedding", "kernel", "scale", "bias"):
            if (path := f"{ours}/{leaf}") in shapes:
                layout[f"{theirs}.{'bias' if leaf == 'bias' else 'weight'}"][path] = shapes[path]
    return layout


def block_matrices(family: DecoderFamily, model: CausalLM) -> dict[str, list[str]]:
    """For each dense layer of the blocks in transformers, the paths of ours that it holds."""
    return {
        name.removesuffix(".weight"): [path.removesuffix("/kernel") for path in parts]
        for name, parts in _layout(family, model).items()
        if all(path.startswith("layers_") and path.endswith("/kernel") for path in parts)
    }


def _is_transposed(family: DecoderFamily, path: str) -> bool:
    return path == "head/kernel" or (family.transposed and path.endswith("kernel"))


def from_tensors(
    tensors: Mapping[str, Tensor],
    family: DecoderFamily,
    model: CausalLM,
    source: str,
    place: Place = np.asarray,
) -> PyTree:
    """The weights. Every tensor must have a place among them."""
    try:
        layout = _layout(family, model)
    except ValueError as error:
        raise InputError(f"The sizes in the config.json of {source} do not fit. {error}") from error
    found = {
        full if (full := f"{family.prefix}.{name}") in layout else name: tensor
        for name, tensor in tensors.items()
        if not name.endswith(family.buffers)
    }
    head = found.pop(_HEAD, None) if model.tied else None
    if head:  # tied tensors are saved under either of their names
        found.setdefault(f"{family.prefix}.{family.decoder['tokens']}.weight", head)
    if unused := sorted(found.keys() - layout.keys()):
        raise InputError(
            f"{source} has the tensor {unused[0]}, which is no part of the {family.class_name} that"
            " its config.json describes. Take both files from the same model, without an adapter."
        )
    weights: dict[str, np.ndarray] = {}
    for name, parts in layout.items():
        path, (*rows, columns) = next(iter(parts.items()))
        shape, transposed = (*rows, columns * len(parts)), _is_transposed(family, path)
        tensor = checked(found, name, shape[::-1] if transposed else shape, source)
        whole = read_weight(tensor, transposed)
        split = (read_weight(part, False) for part in np.split(whole, len(parts), axis=-1))
        weights.update(zip(parts, map(place, split if len(parts) > 1 else [whole]), strict=True))
    if head and not holds(head, weights["tokens/embedding"]):
        raise InputError(
            f"{source} ties its head to its embeddings, but has another {_HEAD}. To use that, set"
            " tie_word_embeddings to false in its config.json."
        )
    return unflatten_dict(weights, sep="/")


def to_tensors(
    weights: PyTree, family: DecoderFamily, model: CausalLM
) -> Iterator[tuple[str, np.ndarray]]:
    """With their names. Each comes to the host only when it is asked for."""
    flat = flatten_dict(weights, sep="/")
    for name, parts in _layout(family, model).items():
        arrays = [shards.fetched(flat[path]) for path in parts]
        whole = np.hstack(arrays) if len(arrays) > 1 else arrays[0]
        stored = whole.T if _is_transposed(family, next(iter(parts))) else whole
        yield name, np.ascontiguousarray(stored, np.float32)
