"""What differs between a processor and an accelerator."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

Device = torch.device | str

ACCELERATOR_PARTS = 32  # of a processor's, that an accelerator takes at once

# glibc hands freed memory back to the system until it has seen a block this large (mallopt(3)).
# Until then every step of a sampler faults its arrays in anew, which takes a third of its time.
torch.empty(2**25 - 2**16, dtype=torch.uint8, device="cpu")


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
