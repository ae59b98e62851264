"""How a checkpoint says that a text becomes a vector, in the files of sentence-transformers."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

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
_MODULES, _SETTINGS = "modules.json", "config_sentence_transformers.json"
_ENCODER_SETTINGS = [
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_PLAIN_ENCODER = {
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
}
_FOLLOWED = ("max_seq_length", "do_lower_case")
_FOR_RETRIEVAL = ("query_length", "document_length", "query_expansion")
_NEUTRAL_SETTINGS = ("unpad_inputs", "backend", "cache_dir", *_FOR_RETRIEVAL)
_TOKENIZER_ARGUMENTS = ("tokenizer_args", "processor_kwargs")
_MODEL_ARGUMENTS = ("model_args", "model_kwargs", "config_args", "config_kwargs")
_NEUTRAL_ARGUMENT = re.compile(
    "trust_remote_code|token|revision|subfolder|cache_dir|local_files_only|use_safetensors"
    "|(torch_)?dtype|device_map|low_cpu_mem_usage|attn_implementation|add_pooling_layer|use_cache"
    "|return_dict|output_(attentions|hidden_states)|gradient_checkpointing|.*dropout(_prob)?"
    "|use_fast|clean_up_tokenization_spaces|padding|pad_to_multiple_of"
)
"""Those that say where a model is, how to load it, or how to train it."""
_USUAL_ARGUMENTS = {
    "truncation": (True, "longest_first"),
    "truncation_side": ("right",),
    "padding_side": ("right",),
    "add_special_tokens": (True,),
}
_LOST_STEP = "wordlab.LostStep"
"""In a saved copy, it stands for steps whose files are not at hand, so no library skips them."""

FILES = (_MODULES, _SETTINGS, *_ENCODER_SETTINGS)
"""Those at the top of a folder that bear on its vectors."""
LATER_FIELDS = (
    "default_prompt_name",
    "truncate_dim",
    "obstacle",
    "uncached",
    "for_retrieval",
    "pair_prompt_names",
)
"""They are stored only where they are set, and are no part of a run's fingerprint."""


class Pooling(NamedTuple):
    """A checkpoint that declares nothing gets the mean of its tokens. The fields are JSON."""

    modes: list[str] = ["mean"]
    """Their results are concatenated."""
    normalize: bool = False
    max_length: int | None = None
    lowercase: bool = False
    unsupported: str = ""
    """Steps and modes of pooling that wordlab lacks. The model trains, but gives no vectors."""
    prompts: dict[str, str] = {}
    include_prompt: bool = True
    """Whether a prompt's tokens are pooled too."""
    default_prompt_name: str | None = None
    truncate_dim: int | None = None
    """Only so many of a vector's numbers are kept, after any normalising."""
    obstacle: str = ""
    """Anything else that the vectors need, such as a step in place of the pooling."""
    uncached: str = ""
    """A file that may declare other vectors, and that could not be had from the hub."""
    for_retrieval: dict[str, Any] = {}
    """What only `encode_query` and `encode_document` of sentence-transformers read, in a copy."""
    pair_prompt_names: list[str | None] = []
    """The prompts of a pair's two texts, where it was tuned with others than the default."""

    @property
    def lacking(self) -> str:
        names = self.unsupported.split(", ")
        named = dict.fromkeys(f"the pooling mode {x}" if x in self.modes else x for x in names)
        return ", ".join(named) or self.obstacle or (self.uncached and f"those in {self.uncached}")

    def stored(self) -> dict[str, Any]:
        return {k: value for k, value in self._asdict().items() if value or k not in LATER_FIELDS}

    def prompt(self, name: str | None = None) -> str:
        """The default one for None, and none for an empty name."""
        if not (name := self.default_prompt_name if name is None else name):
            return ""
        if name not in self.prompts:
            known = f"It has: {', '.join(self.prompts)}." if self.prompts else ""
            raise InputError(
                f"This model has no prompt named {name!r}."
                f" {known or 'It declares none, so put any that it needs before the texts.'}"
            )
        return self.prompts[name] or ""

    def require_supported(self) -> None:
        if self.uncached:
            raise InputError(
                f"This model's cached copy may be incomplete: it lacks {self.uncached}, which would"
                " say how its vectors are made. Load it once with the network, and without"
                " HF_HUB_OFFLINE, or give a folder that holds the model."
            )
        if self.lacking:
            raise InputError(
                f"This model's vectors need a step that wordlab lacks: {self.lacking}. Choose"
                " another, such as sentence-transformers/all-MiniLM-L6-v2."
            )

    def size(self, width: int) -> int:
        return min(len(self.modes) * width, self.truncate_dim or len(self.modes) * width)

    def __call__(self, states: Float[np.ndarray, "tokens width"]) -> Float[np.ndarray, "size"]:
        vector = np.concatenate([_MODES[mode][1](states) for mode in self.modes])
        if self.normalize:
            vector = vector / max(np.linalg.norm(vector), 1e-12)
        return vector[: self.truncate_dim]

    def write(self, folder: Path, width: int) -> None:
        modules: list[dict[str, Any]] = [
            {"idx": index, "name": str(index), "type": f"sentence_transformers.models.{step}"}
            | {"path": f"{index}_{step}" if index else ""}
            for index, step in enumerate(_STEPS[: 2 + self.normalize])
        ]
        if self.lacking:
            modules.append({"name": "lost", "type": _LOST_STEP, "path": "", "step": self.lacking})
        write_json(folder / _MODULES, modules)
        modes: dict[str, Any] = {"pooling_mode": self.modes}
        if self.modes == [mode for mode in _MODES if mode in self.modes]:  # all versions read these
            modes = {f"pooling_mode_{old}": x in self.modes for x, (old, _) in _MODES.items()}
        modes |= {} if self.include_prompt else {"include_prompt": False}
        write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": width, **modes})
        names = "prompts", "default_prompt_name", "truncate_dim", "pair_prompt_names"
        if settings := {name: getattr(self, name) for name in names if getattr(self, name)}:
            write_json(folder / _SETTINGS, settings)
        limits = {"max_seq_length": self.max_length, "do_lower_case": self.lowercase}
        write_json(folder / _ENCODER_SETTINGS[0], limits | self.for_retrieval)


def _step(module: dict[str, str]) -> str:
    return module.get("step") or module["type"].rpartition(".")[2]


def _active_modules(files: ModelFiles) -> list[dict[str, str]]:
    """Dropout does nothing outside training."""
    dropout = re.compile(r"sentence_transformers\..*\bDropout")
    return [x for x in files.modules if files.legacy or not dropout.fullmatch(x["type"])]


def _encoder_settings(files: ModelFiles) -> dict[str, Any]:
    if files.legacy:
        return {k: x for k, x in files.json(_ENCODER_SETTINGS[0]).items() if k in _FOLLOWED}
    settings: dict[str, Any] = next(filter(None, map(files.json, _ENCODER_SETTINGS)), {})
    for key in _TOKENIZER_ARGUMENTS:
        if isinstance(settings.get(key), dict) and "model_max_length" in settings[key]:
            settings["max_seq_length"] = settings[key].pop("model_max_length")
    return settings


def _are_neutral(arguments: Any, declared: dict[str, Any]) -> bool:
    """Whether each has no bearing on the vectors, or says what holds without it."""
    return isinstance(arguments, dict) and all(
        _NEUTRAL_ARGUMENT.fullmatch(name)
        or value in ([declared[name]] if name in declared else _USUAL_ARGUMENTS.get(name, ()))
        for name, value in arguments.items()
    )


def _changes_vectors(files: ModelFiles, key: str, value: Any) -> bool:
    """Whether a setting of the encoder does, in a way that wordlab does not follow."""
    if not value or key in (*_FOLLOWED, *_NEUTRAL_SETTINGS):
        return False
    if key in _TOKENIZER_ARGUMENTS:
        return not _are_neutral(value, files.json("tokenizer_config.json"))
    if key in _MODEL_ARGUMENTS:
        return not _are_neutral(value, files.json("config.json"))
    if key == "processing_kwargs" and isinstance(value, dict):
        return not all(_are_neutral(value.get(part, {}), {}) for part in ("text", "common"))
    return value != _PLAIN_ENCODER.get(key)


def _obstacles(files: ModelFiles) -> Iterator[str]:
    """What the files declare beyond the library's own encoder, pooling and normalising."""
    modules = _active_modules(files)
    steps = list(map(_step, modules))
    if strange := [step for step in steps if step not in _STEPS]:
        yield ", ".join(strange)
    kind = files.json(files.root / _SETTINGS).get("model_type") or "SentenceTransformer"
    if kind != "SentenceTransformer":
        yield f"those of a {kind}"
    for module, step in zip(modules, steps, strict=True):
        if step in _STEPS and not module["type"].startswith("sentence_transformers."):
            yield module["type"]
        if step == "Normalize":
            names = files.json(files.root / module["path"] / "config.json")
            for key in ("module_input_name", "module_output_name"):
                if names.get(key) not in (None, "sentence_embedding"):
                    yield f"Normalize of {names[key]}"
    if steps and (tuple(steps[:2]) != _STEPS[:2] or set(steps[2:]) - {"Normalize"}):
        yield f"the sequence {', '.join(steps)}"
    for key, value in _encoder_settings(files).items() if steps else ():
        if _changes_vectors(files, key, value):
            yield f"the encoder's setting {key}"


def read_pooling(files: ModelFiles) -> Pooling:
    settings = files.json(files.root / _SETTINGS)
    if files.legacy:
        settings = {"prompts": settings.get("prompts")}
    if settings.get("model_type") == "CrossEncoder" and len(files.modules) < 2:
        return Pooling()  # its authors declare no vectors
    obstacle = "" if files.legacy else next(_obstacles(files), "")
    steps = {_step(module): files.root / module["path"] for module in _active_modules(files)}
    if "Pooling" not in steps:
        return Pooling(obstacle=obstacle)
    files.require_cached(path := steps["Pooling"] / "config.json")
    if not (declared := files.json(path)):
        raise InputError(f"{files.name} lacks {path.parent.name}/config.json. Copy it whole.")
    newer = {old: mode for mode, (old, _) in _MODES.items()}
    flags = [k.removeprefix("pooling_mode_") for k, on in declared.items() if on and "_mode_" in k]
    modes = declared.get("pooling_mode") or sorted(newer.get(x, x) for x in flags)
    if not (modes or files.legacy):
        modes = ["mean"]
    modes = [modes] if isinstance(modes, str) else modes
    strange = ", ".join(name for name in (*steps, *modes) if name not in (*_STEPS, *_MODES))
    limits = _encoder_settings(files)
    longest = files.json("tokenizer_config.json").get("model_max_length")
    kept = settings.get("truncate_dim")
    if kept is not None and (type(kept) is not int or kept < 1):
        raise InputError(f"In {files.name}, truncate_dim cannot be {kept!r}. Mend {_SETTINGS}.")
    return Pooling(
        modes,
        "Normalize" in steps,
        limits.get("max_seq_length") or longest,
        limits.get("do_lower_case", False),
        strange,
        settings.get("prompts") or {},
        declared.get("include_prompt", True),
        settings.get("default_prompt_name"),
        kept,
        "" if strange else obstacle,
        for_retrieval={key: limits[key] for key in _FOR_RETRIEVAL if limits.get(key)},
        pair_prompt_names=settings.get("pair_prompt_names") or [],
    )


def uncached_file(files: ModelFiles) -> str:
    """A file that may bear on the vectors, and that neither the cache nor the hub can give."""
    paths = [files.root / _MODULES]
    if files.modules:
        paths += [files.root / _SETTINGS, files.folder / _ENCODER_SETTINGS[0]]
    return next((path.name for path in paths if files.is_uncached(path)), "")


def module_files(files: ModelFiles) -> dict[str, bytes]:
    """All that declares the vectors, by its path in a copy whose encoder is at the top."""
    if not files.modules:
        return {}
    tops = [folder / name for folder in (files.root, files.folder) for name in FILES]
    found = {path.name: path.read_bytes() for path in tops if path.is_file()}
    for folder in {files.root / module["path"] for module in files.modules[1:]} - {files.root}:
        with suppress(InputError):  # offline; sentence-transformers then says what the copy lacks
            files.fetch(folder, "*.safetensors")
        for path in (*folder.rglob("*.json"), *folder.rglob("*.safetensors")):
            found[path.relative_to(files.root).as_posix()] = path.read_bytes()
    modules = [files.modules[0] | {"path": ""}, *files.modules[1:]]
    return found | {_MODULES: json.dumps(modules, indent=1).encode()}
