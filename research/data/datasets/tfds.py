"""Documents from tensorflow-datasets. Reading a prepared dataset needs no TensorFlow."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wordlab.research.data.datasets.documents import SPLIT_NAMES, Document
from wordlab.research.data.io.tables import Table, cell_text
from wordlab.research.errors import InputError


def _builder(name: str, folder: Path) -> Any:
    """A dataset prepared in the data folder or in TFDS's own, which is prepared first if absent."""
    os.environ.setdefault("NO_GCE_CHECK", "true")
    try:
        import tensorflow_datasets as tfds
        from tensorflow_datasets.core.read_only_builder import builder_from_files
    except Exception as error:
        if type(error).__name__ == "VersionError":  # protobuf's, which has moved between releases
            raise InputError(
                "tensorflow-datasets does not start, as its tensorflow-metadata was built for a"
                " newer protobuf. Run `pip install --upgrade protobuf tensorflow-metadata`."
            ) from error
        if isinstance(error, ImportError):
            raise InputError(
                f"tensorflow-datasets does not start: {error}. It is supported on Linux, where"
                " `pip install tensorflow-datasets` brings all that it needs."
            ) from error
        raise

    for place in (str(folder), None):
        try:
            return builder_from_files(name, data_dir=place)
        except (tfds.core.DatasetNotFoundError, ValueError):
            continue
    try:
        import tensorflow  # noqa: F401

        builder = tfds.builder(name, data_dir=str(folder), file_format="array_record")
        builder.download_and_prepare()
    except Exception as error:  # each dataset's own code runs here
        raise InputError(
            f"tfds:{name} is not prepared in {folder}, and preparing it failed:"
            f" {str(error).strip()[:200]}. Check the name; preparing needs the network and"
            " `pip install tensorflow`."
        ) from error
    return builder


def tfds_documents(
    name: str,
    folder: Path,
    text_column: str,
    label_column: str,
    labelled: bool,
    flags: tuple[str, str] = ("--text-column", "--label-column"),
) -> Iterator[Document]:
    builder = _builder(name, folder)
    features = builder.info.features
    header = Table(f"tfds:{name}", list(features.keys()), [])
    text_key = header.columns[header.index(text_column, flags[0])]
    label_key = None
    if labelled or header.has(label_column):
        label_key = header.columns[header.index(label_column, flags[1])]

    def label_of(example: dict[str, Any]) -> str:
        if label_key is None:
            return ""
        label = example[label_key]
        if hasattr(features[label_key], "int2str"):  # a ClassLabel; -1 is a withheld one
            return features[label_key].int2str(int(label)) if label >= 0 else ""
        return cell_text(label)

    for split in builder.info.splits:
        try:
            source = builder.as_data_source(split=split)
        except (NotImplementedError, ValueError) as error:
            raise InputError(
                f"tfds:{name} is prepared in a format that needs TensorFlow to read. Prepare it"
                " again with `tfds build --file_format array_record`."
            ) from error
        part = SPLIT_NAMES.get(split.partition("_")[0], "train")
        for example in source:
            yield Document(cell_text(example[text_key]), label_of(example), part)
