"""A `Bert`'s config and weights, to and from the `config.json` and tensors of transformers."""

import logging
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from wordlab.research import shards
from wordlab.research.errors import InputError
from wordlab.research.models.blocks import ACTIVATIONS
from wordlab.research.models.config_file import ConfigFile
from wordlab.research.models.encoders.bert import BERT, HEADS, Bert, BertConfig
from wordlab.research.models.encoders.distilbert import DISTILBERT
from wordlab.research.models.encoders.family import Family
from wordlab.research.models.encoders.modernbert import MODERNBERT, ModernBert, ModernBertConfig
from wordlab.research.models.encoders.mpnet import MPNET
from wordlab.research.models.encoders.roberta import ROBERTA
from wordlab.research.models.encoders.xlm_roberta import XLM_ROBERTA
from wordlab.research.models.tensors import (
    Place,
    Tensor,
    checked,
    holds,
    misfit,
    read_weight,
    refuse_quantised,
)

log = logging.getLogger(__name__)

FAMILIES = {x.model_type: x for x in (BERT, DISTILBERT, ROBERTA, XLM_ROBERTA, MPNET, MODERNBERT)}

Architecture = BertConfig | ModernBertConfig

_OPTIONAL = ("activation", "epsilon", "padding_id")
_OLDER_NAMES = {"gamma": "weight", "beta": "bias"}
_BUFFERS = ("position_ids", "token_type_ids")
"""Older versions of transformers saved these constants among the weights."""


def network(config: Architecture, classes: int = 0, tags: int = 0) -> Bert:
    if isinstance(config, ModernBertConfig):
        return ModernBert(config, classes, tags=tags)
    return Bert(config, classes, tags=tags)


def read_config(settings: Mapping[str, Any], source: str, strict: bool = True) -> Architecture:
    if not (family := FAMILIES.get(str(kind := settings.get("model_type", "bert")))):
        raise InputError(
            f"{source} is a {kind} model, an architecture that wordlab does not run. Choose one"
            f" whose config.json has one of these as its model_type: {', '.join(FAMILIES)}."
        )
    if strict:
        refuse_quantised(settings, source)
    if family is MODERNBERT:
        return ModernBertConfig.read(ConfigFile(settings, source))
    given = {field: settings.get(key) for field, key in family.settings.items()}
    for field, value in given.items():
        if field not in _OPTIONAL and (type(value) is not int or value < 1):
            raise InputError(
                f"{source} is not a whole {family.model_type} model: its config.json gives no"
                f" {family.settings[field]}. Download or save the checkpoint again."
            )
    supported: dict[str, tuple[Any, ...]] = {
        family.settings["activation"]: tuple(ACTIVATIONS),
        "position_embedding_type": ("absolute",),
        "is_decoder": (False,),
    }
    for key, values in supported.items():
        if settings.get(key, values[0]) not in values:
            raise InputError(
                f"{source} is a variant of {family.model_type} that wordlab does not run: its {key}"
                f" is {settings[key]!r}. Choose another checkpoint."
            )
    fields = {**family.defaults, **{k: value for k, value in given.items() if value is not None}}
    config = BertConfig(**fields, family=family.model_type)
    return config._replace(max_length=config.max_length - config.first_position)


def config_settings(config: Architecture) -> dict[str, Any]:
    """What `read_config` reads."""
    if isinstance(config, ModernBertConfig):
        return config.settings()
    fields = config._asdict() | {
        "feed_forward": config.feed_forward or 4 * config.width,
        "max_length": config.first_position + config.max_length,
    }
    keys = FAMILIES[config.family].settings
    return {"model_type": config.family, **{key: fields[field] for field, key in keys.items()}}


def _modules(model: Bert) -> dict[str, str]:
    """The name in transformers of each module of the encoder, and of its possible heads."""
    family = FAMILIES[model.config.family]
    names = dict(family.encoder)
    for index in range(model.config.layers):
        for ours, theirs in family.layer.items():
            names[f"encoder/layers_{index}/{ours}"] = f"{family.layers}.{index}.{theirs}"
    names = {ours: f"{family.prefix}.{theirs}" for ours, theirs in names.items()}
    if model.tags:
        return {**names, **family.tagger}
    return {**names, **(family.classifier if model.classes else family.pretraining_heads)}


def _shapes(model: Bert, module: str) -> dict[str, tuple[int, ...]]:
    """Of a module's weights, as transformers has them."""
    config, name = model.config, module.rpartition("/")[2]
    width, inner = config.width, config.feed_forward or 4 * config.width
    if name == "tokens":
        return {"embedding": (config.vocabulary, width)}
    if name == "positions":
        return {"embedding": (config.first_position + config.max_length, width)}
    if name == "segments":
        return {"embedding": (config.token_types, width)}
    if name == "distances":
        return {"embedding": (config.distance_buckets, config.heads)}
    if name == "words":
        return {"bias": (config.vocabulary,)}
    if name == "norm":
        return {"scale": (width,), "bias": (width,)}
    sizes = {"follows": 2, "classifier": model.classes, "tagger": model.tags}
    outputs = inner if name in ("gate", "widen") else sizes.get(name, width)
    return {"kernel": (outputs, inner if name == "narrow" else width), "bias": (outputs,)}


def _layout(model: Bert) -> dict[str, tuple[str, tuple[int, ...]]]:
    """For each weight's path, the name of its tensor and its shape there."""
    return {
        f"{ours}/{leaf}": (f"{theirs}.{'bias' if leaf == 'bias' else 'weight'}", shape)
        for ours, theirs in _modules(model).items()
        for leaf, shape in _shapes(model, ours).items()
        if not isinstance(model, ModernBert) or model.config.has(f"{ours}/{leaf}")
    }


def _tensor_parts(model: Bert) -> dict[str, list[str]]:
    """For each tensor, the paths of the weights that it holds."""
    found: dict[str, list[str]] = {}
    for path, (name, _) in _layout(model).items():
        found.setdefault(name, []).append(path)
    return found


def block_matrices(model: Bert) -> dict[str, list[str]]:
    """For each dense layer of the blocks in transformers, the paths of ours that it holds."""
    return {
        name.removesuffix(".weight"): [path.removesuffix("/kernel") for path in paths]
        for name, paths in _tensor_parts(model).items()
        if paths[0].startswith("encoder/") and paths[0].endswith("/kernel")
    }


def _full_name(name: str, family: Family) -> str:
    """A bare encoder's tensors have no prefix, and old checkpoints call a norm's otherwise."""
    stem, _, last = name.rpartition(".")
    bare = stem.startswith((*family.roots, "pooler"))
    return f"{family.prefix + '.' if bare else ''}{stem}.{_OLDER_NAMES.get(last, last)}"


def _require_all_used(found: Mapping[str, Tensor], model: Bert, source: str) -> None:
    """A tensor that the encoder has no place for, such as a scale, is a step that it would skip."""
    family, known = FAMILIES[model.config.family], {name for name, _ in _layout(model).values()}
    inside = tuple(f"{family.prefix}.{part}." for part in family.roots)
    unused = sorted(x for x in found.keys() - known if x.startswith(inside))
    unused = [name for name in unused if not name.endswith(_BUFFERS)]
    for name in unused:
        if re.sub(r"\.\d+\.", f".{model.config.layers - 1}.", name, count=1) not in known:
            raise InputError(
                f"{source} has the tensor {name}, which is no part of a {family.model_type} model."
                " It may be quantised, or have an adapter or code of its own. Choose another"
                " checkpoint."
            )
    if unused:
        message = "%s has more layers than the %d in its config.json. The others are left out."
        log.warning(message, source, model.config.layers)


def from_tensors(
    tensors: Mapping[str, Tensor],
    model: Bert,
    source: str,
    strict: bool = True,
    place: Place = np.asarray,
) -> PyTree:
    """The encoder, with the model's head for classes or tags, or else any heads of pretraining.

    `strict` refuses whole numbers, and tensors that the encoder has no place for.
    """
    family, layout = FAMILIES[model.config.family], _layout(model)
    found = {_full_name(name, family): tensor for name, tensor in tensors.items()}
    words = family.pretraining_heads["words"]
    if f"{words}.decoder.bias" in found:  # tied tensors are saved under either of their names
        found.setdefault(f"{words}.bias", found[f"{words}.decoder.bias"])
    parts = {path.partition("/")[0] for path, (name, _) in layout.items() if name in found}
    parts, weights = _parts_needed(model, parts), {}
    for name, paths in _tensor_parts(model).items():
        if (part := paths[0].partition("/")[0]) in HEADS and part not in parts:
            continue
        rows, *columns = layout[paths[0]][1]
        tensor = checked(found, name, (rows * len(paths), *columns), source, strict)
        for index, path in enumerate(paths):
            piece = tensor[index * rows : (index + 1) * rows] if len(paths) > 1 else tensor
            weights[path] = place(read_weight(piece, transposed=path.endswith("kernel")))
    if strict:
        _require_all_used(found, model, source)
    table = weights["tokens/embedding"]
    output = found.get(f"{words}.decoder.weight", found.get(f"{words}.weight"))
    if "words" in parts and output is not None and not holds(output, table):
        log.warning("The head of %s is left out: it is not tied to the embeddings.", source)
        weights = {path: x for path, x in weights.items() if not path.startswith("words/")}
    return unflatten_dict(weights, sep="/")


def _parts_needed(model: Bert, given: set[str]) -> set[str]:
    parts = given | ({"classifier"} if model.classes else {"tagger"} if model.tags else set())
    return parts | {"pooler"} if parts & {*FAMILIES[model.config.family].pooled} else parts


def require_fit(weights: PyTree, model: Bert) -> None:
    """Refuse weights that are not the model's. They may lack whole heads of pretraining."""
    given = flatten_dict(weights, sep="/")
    parts = _parts_needed(model, {path.partition("/")[0] for path in given})
    wanted = {
        path: shape[::-1] if path.endswith("kernel") else shape
        for path, (_, shape) in _layout(model).items()
        if (part := path.partition("/")[0]) in parts or part not in HEADS
    }
    if problem := misfit(given, wanted):
        expected = ", ".join(dict.fromkeys(path.partition("/")[0] for path in wanted))
        raise InputError(
            f"The variables {problem}. Expected was a tree like checkpoint.variables, whose params"
            f" hold {expected}; these hold {', '.join(map(str, weights)) or 'nothing'}. Of a larger"
            " model, give the encoder's part, and to save no head, call without_heads() first."
        )


def to_tensors(weights: PyTree, model: Bert) -> dict[str, np.ndarray]:
    flat, tensors = flatten_dict(jax.tree.map(shards.fetched, weights), sep="/"), {}
    for name, paths in _tensor_parts(model).items():
        if parts := [flat[x].T if x.endswith("kernel") else flat[x] for x in paths if x in flat]:
            tensors[name] = np.ascontiguousarray(np.concatenate(parts) if parts[1:] else parts[0])
    return tensors
