"""What differs between a processor and an accelerator."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

Device = torch.device | str

ACCELERATOR_PARTS = 32  # of a processor's, that an accelerator takes at once


def at_once(count: int, like: Tensor) -> int:
    """The size of a part of some work, given the `count` that suits a processor's cache.

    An accelerator pays for each call rather than for each number, so its parts are larger.
    """
    return count if like.device.type == "cpu" else ACCELERATOR_PARTS * count


def moved[Value](value: Value, device: Device) -> Value:
    """A tensor, or a tuple or dataclass of them at any depth, on that device."""
    found: Any = value
    if isinstance(value, Tensor):
        found = value.to(device)
    elif isinstance(value, tuple):
        found = tuple(moved(part, device) for part in value)
    elif is_dataclass(value):
        parts = {field.name: moved(getattr(value, field.name), device) for field in fields(value)}
        found = replace(found, **parts)
    return found  # type: ignore[no-any-return]
