"""A pretrained model's files, in a folder or on the Hugging Face hub. Nothing pickled is read."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from wordlab.research.errors import InputError
from wordlab.research.files import user_path

EXPORT = "export"
"""Where a run keeps its model in this form."""

_SMALL_FILES = ["*.json", "vocab.txt", "merges.txt"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]
_WEIGHTS = "model*.safetensors"


@dataclass(frozen=True)
class StoredTensor:
    """A tensor on disk. Its file is opened for each read, since mapped pages count as memory."""

    path: Path
    name: str
    shape: tuple[int, ...]

    def __getitem__(self, rows: slice) -> np.ndarray:
        with safe_open(self.path, "numpy") as file:
            return file.get_slice(self.name)[rows]


def _listed(path: Path) -> Iterator[StoredTensor]:
    with safe_open(path, "numpy") as file:
        for name in file.keys():  # noqa: SIM118 (it is no mapping)
            yield StoredTensor(path, name, tuple(file.get_slice(name).get_shape()))


class ModelFiles:
    """The small files come at once. The weights come when asked for, after those were judged."""

    def __init__(self, name: str) -> None:
        self.name = name
        folder = user_path(name)
        if folder.is_file():
            raise InputError(f"{name} is a file. Give the folder that holds it and config.json.")
        self._local = folder.is_dir()
        if not self._local:
            folder = self._download(_SMALL_FILES)
        self.folder = folder / EXPORT if (folder / EXPORT).is_dir() else folder
        if not (self.folder / "config.json").is_file():
            raise InputError(f"{name} is not a model: it has no config.json. Check the name.")

    def json(self, file: str, kind: type = dict) -> Any:
        """A file's content, which is empty if the model has no such file."""
        if not (path := self.folder / file).exists():
            return kind()
        try:
            content = json.loads(path.read_bytes())
        except ValueError:
            content = None
        if not isinstance(content, kind):
            raise InputError(f"{path} is damaged. Download or save the checkpoint again.")
        return content

    def tensors(self) -> dict[str, StoredTensor]:
        if not self._local:
            self.folder = self._download([_WEIGHTS])
        if not (paths := sorted(self.folder.glob(_WEIGHTS))):
            if self._local and not any(self.folder.glob("*.bin")):
                raise InputError(f"{self.name} has no weights: model.safetensors is missing.")
            raise InputError(
                f"{self.name} has no model.safetensors, and wordlab does not load pickled weights"
                " such as pytorch_model.bin, which can run code. If you trust them, open the model"
                " in transformers and write it to a folder with save_pretrained."
            )
        try:
            return {tensor.name: tensor for path in paths for tensor in _listed(path)}
        except SafetensorError as error:
            raise InputError(
                f"The weights of {self.name} are damaged ({error}). Download or save them again."
            ) from error

    def _download(self, patterns: list[str]) -> Path:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import disable_progress_bars

        if not sys.stderr.isatty():
            disable_progress_bars()

        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        with _explained(self.name):
            return Path(
                snapshot_download(
                    self.name, allow_patterns=patterns, ignore_patterns=_OTHER_RUNTIMES
                )
            )


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """The library blames the connection for a refusal too; the error's cause tells them apart."""
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

    try:
        yield
    except HFValidationError as error:
        raise InputError(
            f"{name} is neither a folder nor a model's name, such as google-bert/bert-base-uncased."
        ) from error
    except Exception as error:
        broken = type(error).__module__.startswith("httpx")  # such as a connection that was cut
        if not (broken or isinstance(error, HfHubHTTPError | LocalEntryNotFoundError)):
            raise
        answer = getattr(error, "response", getattr(error.__cause__, "response", None))
        if answer is not None and answer.status_code in (401, 403, 404):
            raise InputError(
                f"{name} is not a folder, and the Hugging Face hub gives no model of that name"
                f" (HTTP {answer.status_code}). Check the spelling; for a private or gated model,"
                " set HF_TOKEN."
            ) from error
        raise InputError(
            f"The Hugging Face hub cannot be reached, and {name} is neither a folder nor in its"
            " cache. Check the network and HF_HUB_OFFLINE, or give a folder that holds the model."
        ) from error
