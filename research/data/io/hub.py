"""A pretrained model's files, in a folder or on the Hugging Face hub. Nothing pickled is read."""

import copy
import glob
import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from wordlab.research.data.io import peft
from wordlab.research.errors import InputError
from wordlab.research.files import replacing, user_path, write_json

EXPORT = "export"
"""Where a run keeps its model in this form."""

_SMALL_FILES = ["*.json", "*.jinja", "vocab.txt", "merges.txt", "0_*/*.txt"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_LAST_RESORTS = ("model-*-of-*", "model.fp32", "model.fp16", "model.bf16")
"""Shards without their index, and the variants by precision."""
_LARGEST_FILE = 2 * 10**9
_GO_ONLINE = "Check the network and HF_HUB_OFFLINE, or give a folder that holds the model."
_COMMITS: ContextVar[dict[str, str]] = ContextVar("commits")
_VERSION = ContextVar("version", default=2)


@contextmanager
def pinned(commits: Mapping[str, str], version: int = 2) -> Iterator[dict[str, str]]:
    """Read these names at these commits, and all models by a run's `pretrained_version`.

    The dictionary gains the commit of any other name.
    """
    known = dict(commits)
    tokens = _COMMITS.set(known), _VERSION.set(version)
    try:
        yield known
    finally:
        _COMMITS.reset(tokens[0])
        _VERSION.reset(tokens[1])


@dataclass(frozen=True)
class StoredTensor:
    """A tensor on disk. Its file is opened for each read, since mapped pages count as memory."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: str

    def __getitem__(self, rows: slice) -> np.ndarray:
        with safe_open(self.path, "numpy") as file:
            return file.get_slice(self.name)[rows]


def _listed(path: Path) -> Iterator[StoredTensor]:
    with safe_open(path, "numpy") as file:
        for name in file.keys():  # noqa: SIM118 (it is no mapping)
            tensor = file.get_slice(name)
            yield StoredTensor(path, name, tuple(tensor.get_shape()), tensor.get_dtype())


def write_tensors(folder: Path, tensors: Iterable[tuple[str, np.ndarray]]) -> None:
    """As a model's weights. A large one gets several files, of which one is in memory at a time."""
    held: dict[str, np.ndarray] = {}
    places: dict[str, str] = {}

    def write_part() -> None:
        (folder / _INDEX).unlink(missing_ok=True)  # so that old and new parts never make a model
        file = f"model-{len(set(places.values())) + 1:05}.safetensors"
        _write_file(folder / file, held)
        places.update(dict.fromkeys(held, file))
        held.clear()

    for name, tensor in tensors:
        if held and sum(x.nbytes for x in (*held.values(), tensor)) > _LARGEST_FILE:
            write_part()
        held[name] = tensor
    if not places:
        _write_file(folder / _WEIGHTS, held)
        return
    write_part()
    write_json(folder / _INDEX, {"metadata": {}, "weight_map": places})
    (folder / _WEIGHTS).unlink(missing_ok=True)


def _write_file(path: Path, tensors: dict[str, np.ndarray]) -> None:
    with replacing(path) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode  # the library would let only the owner read the file
        try:
            save_file(tensors, scratch, {"format": "pt"})
        except SafetensorError as error:
            raise OSError(f"{path} cannot be written: {error}") from error
        scratch.chmod(mode)


class ModelFiles:
    """The small files come at once. The weights come when asked for, after those were judged.

    Attributes:
        name: A folder, or a name on the hub, which may end in `@` and a branch, tag or commit.
        root: The checkpoint's folder.
        folder: The encoder's own, which sentence-transformers may have put under `root`.
        modules: The steps that `modules.json` lists, each with a `type` and a `path`.
        legacy: Whether a run with a `pretrained_version` of 1 reads it. Such a run passes over
            much that the files declare, and must find the model that it began with.
        adapter: Where the name is that of a LoRA adapter, its files. The others are then those of
            its base model, whose tensors come merged with it.
    """

    def __init__(self, name: str, may_adapt: bool = True) -> None:
        self.name, self._repository = name, ""
        self.adapter: ModelFiles | None = None
        self.legacy = _VERSION.get() == 1
        root = user_path(name)
        if root.is_file():
            raise InputError(f"{name} is a file. Give the folder that holds it and config.json.")
        if not root.is_dir():
            if root.name == EXPORT and (root.parent / "config.json").is_file():
                raise InputError(f"{name} is missing. Copy the whole run folder again.")
            root = self._snapshot()
        self._top = root
        self.root = self.folder = root / EXPORT if (root / EXPORT).is_dir() else root
        self.modules: list[dict[str, str]] = self.json(self.root / "modules.json", list)
        if not all(map(_is_module, self.modules)):
            raise self._damaged(self.root / "modules.json")
        if self.legacy and (self.root / "config.json").is_file():
            return
        if self.modules and (self.root / self.modules[0]["path"] / "config.json").is_file():
            self.folder = self.root / self.modules[0]["path"]
        if (self.folder / peft.SETTINGS).is_file():
            if self.modules or (self.folder / "config.json").is_file() or not may_adapt:
                raise peft.refusal(name, "it lies among a model's own files, or under another")
            base = peft.base_model(self.json(peft.SETTINGS), name, bool(self.json(peft.OF_RUN)))
            try:
                vars(self).update(vars(ModelFiles(base, False)), adapter=copy.copy(self))
            except InputError as error:
                raise InputError(f"{name} holds an adapter for {base}. {error}") from error
        self._require_an_encoder()

    @property
    def as_base(self) -> Path | str | None:
        """What names these very weights to PEFT: a folder, or NAME@COMMIT. Nothing does if they
        include an adapter, or lie in a subfolder that the name does not lead to."""
        if self.adapter or self.folder != (self._top if self._repository else self.root):
            return None
        return f"{self._repository}@{self._revision}" if self._repository else self.root.resolve()

    def _snapshot(self) -> Path:
        self._repository, at, revision = self.name.partition("@")
        if at and (not revision or user_path(self._repository).is_dir()):
            raise InputError(
                f"{self.name} is not a folder. An @ goes between a name on the Hugging Face hub"
                " and one of its branches, tags or commits."
            )
        commits = _COMMITS.get({})
        self._revision = commits.get(self.name, revision or None)
        root = self._download(_SMALL_FILES)
        self._revision = commits[self.name] = root.name
        return root

    def _require_an_encoder(self) -> None:
        if not (self.folder / "config.json").is_file():
            self.require_cached(self.folder / "config.json")
            if steps := ", ".join(module["type"].rpartition(".")[2] for module in self.modules):
                raise InputError(
                    f"{self.name} has no config.json of an encoder that wordlab runs. Its steps are"
                    f" {steps}. Choose another, such as sentence-transformers/all-MiniLM-L6-v2."
                )
            raise InputError(f"{self.name} is not a model: it has no config.json. Check the name.")

    def _damaged(self, path: Path) -> InputError:
        return InputError(f"{path} is damaged. Download or save the checkpoint again.")

    def json(self, file: str | Path, kind: type = dict) -> Any:
        """A file's content, which is empty if the model has no such file."""
        if not (path := self.folder / file if isinstance(file, str) else file).exists():
            return kind()
        try:
            content = json.loads(path.read_bytes())
        except ValueError:
            content = None
        if not isinstance(content, kind):
            raise self._damaged(path)
        return content

    def is_uncached(self, path: Path) -> bool:
        """Whether the hub may have a file that its cache lacks, and cannot be asked."""
        if not self._repository or path.exists():
            return False
        import huggingface_hub as hub

        file, revision = path.relative_to(self._top).as_posix(), self._revision
        with suppress(Exception):  # an older library keeps no list of the files
            listed = hub.get_cached_repo_tree(self._repository, revision=revision)
            return any(entry.path == file for entry in listed)
        if hub.try_to_load_from_cache(self._repository, file, revision=revision) is None:
            with suppress(Exception):  # the cache notes the answer that there is no such file
                hub.hf_hub_download(self._repository, file, revision=revision)
        return hub.try_to_load_from_cache(self._repository, file, revision=revision) is None

    def require_cached(self, path: Path) -> None:
        if self.is_uncached(path):
            file = path.relative_to(self._top).as_posix()
            raise InputError(
                f"The cached copy of {self.name} is incomplete: it lacks {file}. {_GO_ONLINE}"
            )

    def fetch(self, folder: Path, pattern: str) -> list[Path]:
        """The files in a folder that match, which are downloaded if need be."""
        if self._repository:
            self._download([(folder / pattern).relative_to(self._top).as_posix()])
        return sorted(folder.glob(pattern))

    def tensors(self) -> dict[str, StoredTensor]:
        tensors: dict[str, StoredTensor] = {}
        try:
            if self.legacy and (paths := self.fetch(self.folder, "model*.safetensors")):
                return {tensor.name: tensor for path in paths for tensor in _listed(path)}
            for tensor in (tensor for path in self._weight_files() for tensor in _listed(path)):
                if (other := tensors.setdefault(tensor.name, tensor).path) != tensor.path:
                    raise InputError(
                        f"In {self.name}, both {other.name} and {tensor.path.name} hold"
                        f" {tensor.name}. Remove the weights that are not this model's."
                    )
        except SafetensorError as error:
            raise InputError(
                f"The weights of {self.name} are damaged ({error}). Download or save them again."
            ) from error
        if not (adapter := self.adapter):
            return tensors
        flipped = self.json("config.json").get("model_type") == "gpt2"
        settings = adapter.json(peft.SETTINGS)
        return peft.merged_tensors(tensors, adapter.tensors(), settings, flipped, adapter.name)

    def _named_file(self, name: str, named_by: str) -> Path:
        if not self.fetch(self.folder, glob.escape(name)):
            raise InputError(
                f"{self.name} lacks {name}, which its {named_by} names. Download or save the"
                " checkpoint again."
            )
        return self.folder / name

    def _shards(self, index: Path) -> list[Path]:
        if not isinstance(places := self.json(index).get("weight_map"), dict):
            raise self._damaged(index)
        names = sorted({Path(str(name)).name for name in places.values()})
        return [self._named_file(name, "index") for name in names]

    def _weight_files(self) -> list[Path]:
        """As in transformers: those that config.json names, the whole file, or else the shards."""
        if (self.folder / peft.SETTINGS).is_file() and not self.legacy:
            if not (found := self.fetch(self.folder, peft.WEIGHTS)):
                raise peft.refusal(self.name, f"it has no {peft.WEIGHTS}")
            return found
        if (named := self.json("config.json").get("transformers_weights")) is not None:
            if not (_is_inside(named) and named.endswith((".safetensors", ".index.json"))):
                raise InputError(
                    f"In the config.json of {self.name}, transformers_weights cannot be {named!r}."
                    " It should name a safetensors file, or an index of some, in that folder."
                )
            path = self._named_file(named, "config.json")
            return self._shards(path) if path.suffix == ".json" else [path]
        if whole := self.fetch(self.folder, _WEIGHTS):
            return whole
        if self.json(_INDEX):
            return self._shards(self.folder / _INDEX)
        self.require_cached(self.folder / _WEIGHTS)
        for stem in _LAST_RESORTS:
            if found := self.fetch(self.folder, f"{stem}.safetensors"):
                return found
        if not self._repository and not any(self.folder.glob("*.bin")):
            others = ", ".join(sorted(path.name for path in self.folder.glob("*.safetensors")))
            remedy = f" If they are in {others}, give them that name." if others else ""
            raise InputError(f"{self.name} has no weights: {_WEIGHTS} is missing.{remedy}")
        raise InputError(
            f"{self.name} has no {_WEIGHTS}, and wordlab does not load pickled weights such as"
            " pytorch_model.bin, which can run code. If you trust them, open the model in"
            " transformers and write it to a folder with save_pretrained. The hub often has such a"
            " copy already, as NAME@refs/pr/NUMBER."
        )

    def _download(self, patterns: list[str]) -> Path:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import disable_progress_bars

        if not sys.stderr.isatty():
            disable_progress_bars()

        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        with _explained(self.name, self._revision):
            folder = snapshot_download(
                self._repository,
                revision=self._revision,
                allow_patterns=patterns,
                ignore_patterns=_OTHER_RUNTIMES,
            )
        return Path(folder)


def _is_inside(path: Any) -> bool:
    """Whether it is a path within the checkpoint."""
    return isinstance(path, str) and not Path(path).anchor and ".." not in Path(path).parts


def _is_module(entry: Any) -> bool:
    typed = isinstance(entry, dict) and isinstance(entry.get("type"), str)
    return typed and _is_inside(entry.get("path"))


@contextmanager
def _explained(name: str, revision: str | None) -> Iterator[None]:
    """The library blames the connection for a refusal too; the error's cause tells them apart."""
    from huggingface_hub import errors

    try:
        yield
    except errors.HFValidationError as error:
        raise InputError(
            f"{name} is neither a folder nor a model's name, such as google-bert/bert-base-uncased."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(
            f"The Hugging Face hub has no revision {revision} of {name.partition('@')[0]}. After"
            " the @, give a branch, a tag or a commit."
        ) from error
    except Exception as error:
        broken = type(error).__module__.startswith("httpx")  # such as a connection that was cut
        if not (broken or isinstance(error, errors.HfHubHTTPError | errors.EntryNotFoundError)):
            by_xet = re.search(r"(?i:xet)|\bCAS\b", f"{type(error).__name__} {error}")
            if by_xet or isinstance(error, RuntimeError):
                raise InputError(
                    f"The download of {name} failed: {error}. If your network blocks the hub's Xet"
                    " storage, set HF_HUB_DISABLE_XET=1 and try again."
                ) from error
            if isinstance(error, OSError):
                raise InputError(
                    f"The download of {name} failed: {error}. Check the network and the cache's"
                    " disk, or set HF_HOME to another folder."
                ) from error
            raise
        answer = getattr(error, "response", getattr(error.__cause__, "response", None))
        if answer is not None and answer.status_code in (401, 403, 404):
            raise InputError(
                f"{name} is not a folder, and the Hugging Face hub gives no model of that name"
                f"{' and revision' if '@' in name else ''} (HTTP {answer.status_code}). Check the"
                " spelling; for a private or gated model, set HF_TOKEN."
            ) from error
        raise InputError(
            f"The Hugging Face hub cannot be reached, and {name} is not a folder. Its cached copy"
            f" is missing or incomplete. {_GO_ONLINE}"
        ) from error
