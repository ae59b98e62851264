"""What a checkpoint's trained head predicts, as its `config.json` declares it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from wordlab.research.data.io import peft
from wordlab.research.data.io.hub import ModelFiles
from wordlab.research.errors import InputError

_FOR_TEXTS, _FOR_WORDS = peft.HEADS["SEQ_CLS"], peft.HEADS["TOKEN_CLS"]
_OTHER_HEADS = {
    "ForQuestionAnswering": "question answering",
    "ForMultipleChoice": "multiple choice",
}
_MULTI_LABEL = "multi_label_classification"
_SETTINGS = "config_sentence_transformers.json"
_IDENTITY = "torch.nn.modules.linear.Identity"


class Head(NamedTuple):
    """The fields are JSON."""

    kind: Literal["classes", "labels", "score", "tags"]
    """One class for a text, any number of labels, a number, or a tag for each word."""
    labels: Sequence[str]
    sigmoid: bool = False
    """Whether a score is squashed between 0 and 1."""

    def outputs(self, logits: Float[np.ndarray, "*batch n"]) -> Float[np.ndarray, "*batch n"]:
        """Probabilities, or scores."""
        logits = logits.astype(float)
        if self.kind == "labels" or self.sigmoid:
            return special.expit(logits)
        return logits if self.kind == "score" else special.softmax(logits, axis=-1)

    @property
    def architecture(self) -> str:
        return _FOR_WORDS if self.kind == "tags" else _FOR_TEXTS

    def settings(self) -> dict[str, Any]:
        """What `read_head` reads, as transformers and sentence-transformers do."""
        settings: dict[str, Any] = {
            "id2label": dict(enumerate(self.labels)),
            "label2id": {label: index for index, label in enumerate(self.labels)},
        }
        if self.kind == "labels":
            settings["problem_type"] = _MULTI_LABEL
        if self.kind == "score" and not self.sigmoid:
            settings["problem_type"] = "regression"
            settings["sentence_transformers"] = {"activation_fn": _IDENTITY}
        return settings


def _labels(settings: dict[str, Any], source: str) -> list[str]:
    names = settings.get("id2label")
    try:
        if names:
            return [str(names[str(index)]) for index in range(len(names))]
        return [f"LABEL_{index}" for index in range(settings.get("num_labels", 2))]
    except (KeyError, TypeError) as error:
        raise InputError(
            f"In the config.json of {source}, id2label should name each number from 0. Mend it."
        ) from error


def _further_step(files: ModelFiles, tensors: Collection[str]) -> str | None:
    """One that the head's outputs need, beyond its dense layers."""
    if any("crf" in name.lower() for name in tensors):
        return "a CRF"
    settings = files.json(files.root / _SETTINGS)
    if settings.get("model_type") != "CrossEncoder":
        return None
    if (settings.get("prompts") or {}).get(settings.get("default_prompt_name")):
        return "a default prompt"
    return ", ".join(module["type"].rpartition(".")[2] for module in files.modules[1:])


def read_head(files: ModelFiles, tensors: Mapping[str, Any]) -> tuple[Head | None, str]:
    """Any head that wordlab runs, or else what it lacks for the checkpoint's own."""
    settings = files.json("config.json")
    if files.adapter and (own := files.adapter.json(peft.OF_RUN)):
        return own["head"] and Head(**own["head"]), ""
    kind = files.adapter and peft.HEADS.get(str(files.adapter.json(peft.SETTINGS).get("task_type")))
    if kind and (last := tensors.get("classifier.out_proj.bias", tensors.get("classifier.bias"))):
        fits = last.shape == (len(_labels(settings, files.name)),)  # PEFT saves no labels
        settings = (settings if fits else {"num_labels": last.shape[0]}) | {"architectures": [kind]}
    declared = tuple(map(str, settings.get("architectures") or ()))
    if not any(name.endswith((_FOR_TEXTS, _FOR_WORDS)) for name in declared):
        return None, next((use for x, use in _OTHER_HEADS.items() if x in str(declared)), "")
    if not files.legacy and (step := _further_step(files, tensors)):
        return None, step
    if any(name.endswith(_FOR_WORDS) for name in declared):
        return Head("tags", _labels(settings, files.name)), ""
    labels, problem = _labels(settings, files.name), settings.get("problem_type")
    if len(labels) > 1 and problem != "regression":
        return Head("labels" if problem == _MULTI_LABEL else "classes", labels), ""
    activation = (
        files.json(files.root / _SETTINGS).get("activation_fn")
        or (settings.get("sentence_transformers") or {}).get("activation_fn")
        or settings.get("sbert_ce_default_activation_function")
        or (_IDENTITY if problem == "regression" else "Sigmoid")
    )
    if len(labels) > 1:
        return None, "several scores for a text"
    if not activation.endswith(("Identity", "Sigmoid")):
        return None, f"the activation {activation.rpartition('.')[2]}"
    return Head("score", labels, activation.endswith("Sigmoid")), ""
