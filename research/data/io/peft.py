"""The folder in which PEFT keeps LoRA adapters: writing one, and merging one into its base."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from wordlab.research.errors import InputError
from wordlab.research.files import replacing, write_json

ADAPTER = "adapter"
"""Where a run keeps its adapters in this form."""
SETTINGS, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
OF_RUN = "wordlab.json"
"""The head, pooling and length limit of a run's encoder, for which PEFT has no place."""
HEADS = {"SEQ_CLS": "ForSequenceClassification", "TOKEN_CLS": "ForTokenClassification"}
"""The tasks whose adapters bring a head."""

_PREFIX, _A, _B = "base_model.model.", ".lora_A.weight", ".lora_B.weight"
_PLAIN = {
    *("peft_type", "peft_version", "task_type", "auto_mapping", "inference_mode", "revision"),
    *("base_model_name_or_path", "r", "lora_alpha", "lora_dropout", "use_rslora", "bias"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("fan_in_fan_out", "init_lora_weights", "megatron_core", "qalora_group_size"),
}
"""The settings of plain LoRA. Any other must be off."""


def write_adapter(
    folder: Path, base: Path | str, tensors: Mapping[str, np.ndarray], **settings: Any
) -> None:
    """What `PeftModel.from_pretrained` opens. `base` is a folder, or NAME[@REVISION] on the hub."""
    name, _, revision = (str(base), "", "") if isinstance(base, Path) else base.partition("@")
    named = {_PREFIX + key: np.ascontiguousarray(x) for key, x in tensors.items()}
    with replacing(folder / WEIGHTS) as scratch:
        scratch.write_bytes(save(named, {"format": "pt"}))
    described = {
        "peft_type": "LORA",
        "base_model_name_or_path": name,
        "revision": revision or None,
        "target_modules": [key.removesuffix(_A) for key in tensors if key.endswith(_A)],
    }
    write_json(folder / SETTINGS, described | settings)


def refusal(source: str, cause: str) -> InputError:
    return InputError(
        f"{source} holds a PEFT adapter that wordlab does not apply: {cause}. If a run wrote it,"
        " give that run. Otherwise merge it into its base model with merge_and_unload, and save"
        " that to a new folder."
    )


def base_model(settings: Mapping[str, Any], source: str, of_run: bool) -> str:
    """The name of the checkpoint that an adapter of plain LoRA was trained on."""
    name, revision = settings.get("base_model_name_or_path"), settings.get("revision")
    has_head = of_run or str(settings.get("task_type")) in HEADS
    known = _PLAIN | {"modules_to_save"} if has_head else _PLAIN
    wrong = {key for key, value in settings.items() if value and key not in known}
    valid = {
        "peft_type": settings.get("peft_type") == "LORA",
        "init_lora_weights": settings.get("init_lora_weights", True) in (True, False, "gaussian"),
        "lora_alpha": isinstance(settings.get("lora_alpha"), int | float),
        "base_model_name_or_path": name and isinstance(name, str),
    }
    for key in (*(key for key in valid if not valid[key]), *sorted(wrong)):
        raise refusal(source, f"its {key} is {settings.get(key)!r}")
    return f"{name}@{revision}" if revision else str(name)


@dataclass(frozen=True)
class _MergedTensor:
    """A tensor on disk, plus the product of two narrow matrices."""

    base: Any
    left: np.ndarray
    right: np.ndarray

    def __getattr__(self, name: str) -> Any:
        return getattr(self.base, name)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.base[rows].astype(np.float32) + self.left[rows] @ self.right


def merged_tensors(
    base: Mapping[str, Any], added: Mapping[str, Any], settings: Any, flipped: bool, source: str
) -> dict[str, Any]:
    """The base's tensors, with the adapter's. `flipped` matrices are [inputs, outputs]."""
    added, tensors = {key.removeprefix(_PREFIX): x for key, x in added.items()}, dict(base)
    unprefixed = {name.partition(".")[2]: name for name in base} | {name: name for name in base}
    for layer in [key.removesuffix(_A) for key in added if key.endswith(_A)]:
        name = unprefixed.get(f"{layer}.weight", f"{layer}.weight".partition(".")[2])
        if name in base and layer + _B in added:
            a, b = (added.pop(layer + side)[:].astype(np.float32) for side in (_A, _B))
            b *= settings["lora_alpha"] / len(a) ** (0.5 if settings.get("use_rslora") else 1)
            left, right = (a.T, b.T) if flipped else (b, a)
            if (len(left), *right.shape[1:]) != base[name].shape:
                raise refusal(source, f"its {layer} has another shape in the base model")
            tensors[name] = _MergedTensor(base[name], left, right)
    saved = [x for name in settings.get("modules_to_save") or () for x in added if f"{name}." in x]
    tensors |= {name: added.pop(name) for name in dict.fromkeys(saved) if ".lora_" not in name}
    if added:
        raise refusal(source, f"{min(added)} is no adapter of a matrix of the base model")
    return tensors
