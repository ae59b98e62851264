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
from wordlab.research.models.encoders.bert import BERT, HEADS, Bert, BertConfig
from wordlab.research.models.encoders.distilbert import DISTILBERT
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

FAMILIES = {x.model_type: x for x in (BERT, DISTILBERT, ROBERTA, XLM_ROBERTA, MPNET)}

_OPTIONAL = ("activation", "epsilon", "padding_id")
_OLDER_NAMES = {"gamma": "weight", "beta": "bias"}
_BUFFERS = ("position_ids", "token_type_ids")
"""Older versions of transformers saved these constants among the weights."""


def read_config(settings: Mapping[str, Any], source: str, strict: bool = True) -> BertConfig:
    if not (family := FAMILIES.get(str(kind := settings.get("model_type", "bert")))):
        raise InputError(
            f"{source} is a {kind} model, an architecture that wordlab does not run. Choose one"
            f" whose config.json has one of these as its model_type: {', '.join(FAMILIES)}."
        )
    if strict:
        refuse_quantised(settings, source)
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


def config_settings(config: BertConfig) -> dict[str, Any]:
    """What `read_config` reads."""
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
        return names | {"tagger": "classifier"}
    return {**names, **(family.classifier if model.classes else family.pretraining_heads)}


def _shapes(model: Bert, module: str) -> dict[str, tuple[int, ...]]:
    """Of a module's weights, as transformers has them."""
    config, name = model.config, module.rpartition("/")[2]
    width, inner = config.width, config.feed_forward or 4 * config.width
    tables = {
        "tokens": (config.vocabulary, width),
        "positions": (config.first_position + config.max_length, width),
        "segments": (config.token_types, width),
        "distances": (config.distance_buckets, config.heads),
    }
    if name in tables:
        return {"embedding": tables[name]}
    if name == "words":
        return {"bias": (config.vocabulary,)}
    if name == "norm":
        return {"scale": (width,), "bias": (width,)}
    sizes = {"widen": inner, "follows": 2, "classifier": model.classes, "tagger": model.tags}
    outputs = sizes.get(name, width)
    return {"kernel": (outputs, inner if name == "narrow" else width), "bias": (outputs,)}


def _layout(model: Bert) -> dict[str, tuple[str, tuple[int, ...]]]:
    """For each weight's path, the name and the shape of its tensor."""
    return {
        f"{ours}/{leaf}": (f"{theirs}.{'bias' if leaf == 'bias' else 'weight'}", shape)
        for ours, theirs in _modules(model).items()
        for leaf, shape in _shapes(model, ours).items()
    }


def block_matrices(model: Bert) -> dict[str, list[str]]:
    """For each dense layer of the blocks in transformers, the paths of ours that it holds."""
    found: dict[str, list[str]] = {}
    for path, (name, *_) in _layout(model).items():
        if path.startswith("encoder/") and path.endswith("/kernel"):
            found.setdefault(name.removesuffix(".weight"), []).append(path.removesuffix("/kernel"))
    return found


def _full_name(name: str, prefix: str) -> str:
    """A bare encoder's tensors have no prefix, and old checkpoints call a norm's otherwise."""
    stem, _, last = name.rpartition(".")
    bare = stem.startswith(("embeddings", "encoder", "transformer", "pooler"))
    return f"{prefix + '.' if bare else ''}{stem}.{_OLDER_NAMES.get(last, last)}"


def _require_all_used(found: Mapping[str, Tensor], model: Bert, source: str) -> None:
    """A tensor that the encoder has no place for, such as a scale, is a step that it would skip."""
    family, known = FAMILIES[model.config.family], {name for name, _ in _layout(model).values()}
    inside = tuple(f"{family.prefix}.{part}." for part in ("embeddings", "encoder", "transformer"))
    unused = sorted(x for x in found.keys() - known if x.startswith(inside))
    unused = [name for name in unused if not name.endswith(_BUFFERS)]
    for name in unused:
        if re.sub(r"\.\d+\.", ".0.", name, count=1) not in known:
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
    found = {_full_name(name, family.prefix): tensor for name, tensor in tensors.items()}
    words = family.pretraining_heads["words"]
    if f"{words}.decoder.bias" in found:  # tied tensors are saved under either of their names
        found.setdefault(f"{words}.bias", found[f"{words}.decoder.bias"])
    parts = {path.partition("/")[0] for path, (name, _) in layout.items() if name in found}
    parts |= _parts_needed(model)
    weights = {}
    for path, (name, shape) in layout.items():
        if (part := path.partition("/")[0]) in HEADS and part not in parts:
            continue
        tensor = checked(found, name, shape, source, strict)
        weights[path] = place(read_weight(tensor, transposed=path.endswith("kernel")))
    if strict:
        _require_all_used(found, model, source)
    table = weights["tokens/embedding"]
    output = found.get(f"{words}.decoder.weight", found.get(f"{words}.weight"))
    if output is not None and not holds(output, table):
        raise InputError(
            f"{source} does not tie its output to its embeddings, as wordlab's encoders do. Choose"
            " another checkpoint."
        )
    return unflatten_dict(weights, sep="/")


def _parts_needed(model: Bert) -> set[str]:
    return {"pooler", "classifier"} if model.classes else {"tagger"}


def require_fit(weights: PyTree, model: Bert) -> None:
    """Refuse weights that are not the model's. They may lack whole heads of pretraining."""
    given = flatten_dict(weights, sep="/")
    parts = {path.partition("/")[0] for path in given} | _parts_needed(model)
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
    layout = _layout(model)
    return {
        layout[path][0]: np.ascontiguousarray(array.T if path.endswith("kernel") else array)
        for path, array in flatten_dict(jax.tree.map(shards.fetched, weights), sep="/").items()
    }
