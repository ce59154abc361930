"""Numbers that carry gradients.

Solvers see only plain copies of a part's numbers. A part also keeps the tensors that it was given,
if they require gradients, and computes with those inside `tracking()`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

_TRACKING = ContextVar("tracking", default=False)


@contextmanager
def tracking() -> Iterator[None]:
    """Let gradients reach the tensors that parts were given."""
    token = _TRACKING.set(True)
    try:
        yield
    finally:
        _TRACKING.reset(token)


def is_tracking() -> bool:
    """Whether this is inside `tracking()`."""
    return _TRACKING.get()


def needs_gradient(values: Any) -> bool:
    """Whether `values` is a tensor that requires one, or a list that holds such a tensor."""
    if isinstance(values, list | tuple):
        return any(map(needs_gradient, values))
    return isinstance(values, Tensor) and values.requires_grad


def stacked(values: Any) -> Tensor:
    """Numbers, tensors or lists of both as one float64 tensor on the CPU, with their gradients."""
    if isinstance(values, list | tuple) and needs_gradient(values):
        return torch.stack([stacked(v.squeeze() if torch.is_tensor(v) else v) for v in values])
    return torch.as_tensor(values, dtype=torch.float64, device="cpu")


def track(part: object, name: str, values: Any) -> None:
    """Keep `values`, from which the field `name` was made, if they need a gradient."""
    if needs_gradient(values):
        vars(part)["_tracked"] = tracked(part) | {name: values}


def tracked(part: object) -> dict[str, Any]:
    """What `track` kept, by the fields' names."""
    return vars(part).get("_tracked", {})


def live(part: object, name: str) -> Any:
    """A field of `part`; inside `tracking()`, as the tensor that it was made from."""
    plain = getattr(part, name)
    if "_tracked" not in vars(part) or name not in tracked(part) or not is_tracking():
        return plain
    return stacked(tracked(part)[name]).reshape(stacked(plain).shape)
