"""Weights from the tensors of a checkpoint: checked, in float32, and never in memory twice."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np

from wordlab.research import shards
from wordlab.research.errors import InputError

Shape = tuple[int, ...]
Place = Callable[[np.ndarray], Any]
"""Takes each weight as it is read, such as to the devices, so that the host need not hold all."""

_FLOATS = ("F64", "F32", "F16", "BF16")
_UNQUANTISED = "Take the checkpoint that it was made from."
_BLOCK = 2**19
"""The most numbers that are read from a tensor at once."""
_ALIGNMENT = 64
"""On the CPU, JAX shares the memory of an array that is aligned to this, and copies any other."""


class Tensor(Protocol):
    """An array on disk that gives a range of its rows. Its type is as safetensors names it."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> str: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


def refuse_quantised(settings: Mapping[str, Any], source: str) -> None:
    for key in ("quantization_config", "compression_config"):
        if settings.get(key):
            raise InputError(f"{source} is quantised: its config.json has a {key}. {_UNQUANTISED}")


def checked(
    tensors: Mapping[str, Tensor], name: str, shape: Shape, source: str, strict: bool = True
) -> Tensor:
    """The tensor of that name, which must have that shape. `strict` refuses whole numbers."""
    if name not in tensors:
        raise InputError(
            f"{source} lacks the tensor {name}. Download or save the checkpoint again."
        )
    if strict and tensors[name].dtype not in _FLOATS:
        raise InputError(
            f"{source} is quantised: the tensor {name} has the type {tensors[name].dtype}."
            f" {_UNQUANTISED}"
        )
    if tensors[name].shape != shape:
        raise InputError(
            f"In {source}, the tensor {name} has the shape {tensors[name].shape}, but"
            f" config.json calls for {shape}. Take both files from the same model."
        )
    return tensors[name]


def _blocks(shape: Shape) -> Iterator[slice]:
    rows = max(_BLOCK // math.prod(shape[1:]), 1)
    return (slice(start, min(start + rows, shape[0])) for start in range(0, shape[0], rows))


def read_weight(tensor: Tensor | np.ndarray, transposed: bool) -> np.ndarray:
    size = 4 * math.prod(tensor.shape)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    aligned = memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(np.float32)
    weight = aligned.reshape(tensor.shape[::-1] if transposed else tensor.shape)
    for rows in _blocks(tensor.shape):
        (weight.T if transposed else weight)[rows] = tensor[rows]
    return weight


def holds(tensor: Tensor, weight: Any) -> bool:
    weight = shards.fetched(weight)
    return tensor.shape == weight.shape and all(
        np.array_equal(tensor[rows], weight[rows]) for rows in _blocks(weight.shape)
    )


def misfit(given: Mapping[str, Any], wanted: Mapping[str, Shape]) -> str | None:
    """The first way in which some variables, by their paths, are not those of a model."""
    for path in (*wanted, *given):
        if path not in given:
            return f"lack {path}, of shape {wanted[path]}"
        if path not in wanted:
            return f"have {path}, which this model has not"
        if np.shape(given[path]) != wanted[path]:
            return f"have {path} of shape {np.shape(given[path])}, not {wanted[path]}"
        if not jnp.issubdtype(dtype := shards.fetched(given[path]).dtype, jnp.floating):
            return f"have {path} of type {dtype}, not in floating point"
    return None
