"""How a checkpoint says that a text becomes a vector, in the files of sentence-transformers."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from wordlab.research.data.io.hub import ModelFiles
from wordlab.research.errors import InputError
from wordlab.research.files import write_json

_MODES = {
    "cls": ("cls_token", lambda states: states[0]),
    "max": ("max_tokens", lambda states: states.max(axis=0)),
    "mean": ("mean_tokens", lambda states: states.mean(axis=0)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda x: x.sum(axis=0) / len(x) ** 0.5),
}
"""Each mode's older name, and its formula."""
_STEPS = ("Transformer", "Pooling", "Normalize")


class Pooling(NamedTuple):
    """A checkpoint that declares nothing gets the mean of its tokens. The fields are JSON."""

    modes: list[str] = ["mean"]
    """Their results are concatenated."""
    normalize: bool = False
    max_length: int | None = None
    lowercase: bool = False
    unsupported: str = ""
    """A declared step that wordlab cannot take. The model still trains, but gives no vectors."""
    prompts: dict[str, str] = {}
    include_prompt: bool = True
    """Whether a prompt's tokens are pooled too."""

    def prompt(self, name: str | None) -> str:
        if name is not None and name not in self.prompts:
            known = f"It has: {', '.join(self.prompts)}." if self.prompts else ""
            raise InputError(
                f"This model has no prompt named {name!r}."
                f" {known or 'It declares none, so put any that it needs before the texts.'}"
            )
        return "" if name is None else self.prompts[name]

    def require_supported(self) -> None:
        if self.unsupported:
            raise InputError(
                f"This model's vectors need a step that wordlab lacks: {self.unsupported}. Choose"
                " another, such as sentence-transformers/all-MiniLM-L6-v2."
            )

    def __call__(self, states: Float[np.ndarray, "tokens width"]) -> Float[np.ndarray, "size"]:
        vector = np.concatenate([_MODES[mode][1](states) for mode in self.modes])
        return vector / max(np.linalg.norm(vector), 1e-12) if self.normalize else vector

    def write(self, folder: Path, width: int) -> None:
        modules = [
            {"idx": index, "name": str(index), "type": f"sentence_transformers.models.{step}"}
            | {"path": f"{index}_{step}" if index else ""}
            for index, step in enumerate(_STEPS[: 2 + self.normalize])
        ]
        modes = {f"pooling_mode_{old}": mode in self.modes for mode, (old, _) in _MODES.items()}
        write_json(folder / "modules.json", modules)
        modes |= {} if self.include_prompt else {"include_prompt": False}
        write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": width, **modes})
        if self.prompts:
            write_json(folder / "config_sentence_transformers.json", {"prompts": self.prompts})
        limits = {"max_seq_length": self.max_length, "do_lower_case": self.lowercase}
        write_json(folder / "sentence_bert_config.json", limits)


def read_pooling(files: ModelFiles) -> Pooling:
    modules = files.json("modules.json", list)
    steps = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
    if "Pooling" not in steps:
        return Pooling()
    if not (declared := files.json(f"{steps['Pooling']}/config.json")):
        raise InputError(f"{files.name} lacks {steps['Pooling']}/config.json. Copy it whole.")
    newer = {old: mode for mode, (old, _) in _MODES.items()}
    flags = [k.removeprefix("pooling_mode_") for k, on in declared.items() if on and "_mode_" in k]
    modes = declared.get("pooling_mode") or sorted(newer.get(flag, flag) for flag in flags)
    modes = [modes] if isinstance(modes, str) else modes
    strange = [name for name in (*steps, *modes) if name not in (*_STEPS, *_MODES)]
    limits = files.json("sentence_bert_config.json")
    longest = files.json("tokenizer_config.json").get("model_max_length")
    return Pooling(
        modes,
        "Normalize" in steps,
        limits.get("max_seq_length") or longest,
        limits.get("do_lower_case", False),
        ", ".join(strange),
        files.json("config_sentence_transformers.json").get("prompts") or {},
        declared.get("include_prompt", True),
    )
