"""What a tree is made of: plain values, tensors, containers, built-in parts and user code."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.distributions import Distribution

from tdcfm.storage.catalogue import DISTRIBUTIONS, name_of

PLAIN = (type(None), bool, int, float, str)
ARRAYS = (torch.Tensor, np.ndarray)
CONTAINERS = (list, tuple, dict)


def is_user_code(value: object) -> bool:
    """Whether no file can hold `value`: a function, or an object of a class that is not ours."""
    known = (*PLAIN, *ARRAYS, *CONTAINERS, np.generic, torch.dtype)
    return not isinstance(value, known) and name_of(type(value)) is None


def arguments_of(part: Any) -> dict[str, Any]:
    """The keyword arguments from which the class of `part` makes its like."""
    if isinstance(part, Distribution):
        attributes = {"base_distribution": "base_dist", "validate_args": "_validate_args"}
        names = (*DISTRIBUTIONS[type(part).__name__], "validate_args")
        return {name: getattr(part, attributes.get(name, name)) for name in names}
    if isinstance(part, torch.nn.Module):
        return dict(part.arguments)  # type: ignore[arg-type]
    return {f.name: getattr(part, f.name) for f in dataclasses.fields(part) if f.init}


def branches(value: Any) -> dict[str, Any]:
    """What `value` holds directly, keyed by how Python would reach each: ".radius", "[0]"."""
    if isinstance(value, list | tuple):
        return {f"[{index}]": item for index, item in enumerate(value)}
    if isinstance(value, dict):
        return {f"[{key!r}]": item for key, item in value.items()}
    if name_of(type(value)) is not None:
        return {f".{name}": item for name, item in arguments_of(value).items()}
    return {}


def walk(value: Any, place: str) -> Iterator[tuple[str, Any]]:
    """Every node of a tree with its place, parents first. User code is not entered."""
    yield place, value
    for step, branch in branches(value).items():
        yield from walk(branch, place + step)


def bytes_of(tensor: torch.Tensor) -> memoryview:
    """The tensor's entries in row-major order, with no copy where they already lie so."""
    flat = tensor.detach().cpu().contiguous().view(-1)
    # A single entry counts as contiguous with any stride, which `view` then refuses.
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy().data
