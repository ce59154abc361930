"""Times as parts take them: a float with points (n, d), or a tensor (b,) with points (b, m, d)."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Time = float | Tensor


def batched[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a cost or a drift as taking times (b,) with points (b, m, d), as well as a float.

    The mark is on the function, so a subclass that overrides it is given floats again.
    """
    function.batched = True  # type: ignore[attr-defined]
    return function


def is_batch(t: Any) -> bool:
    """Whether `t` is a tensor of several times."""
    return isinstance(t, Tensor) and t.ndim > 0


def at_times(function: Callable[..., Any], t: Any, x: Tensor, *crowds: Any) -> Any:
    """`function(t, x, *crowds)`, one instant after another unless it is `batched`."""
    code = function if inspect.isroutine(function) else type(function).__call__
    if not is_batch(t) or getattr(code, "batched", False):
        return function(t, x, *crowds)
    results = (
        function(now, points, *(None if crowd is None else crowd[k] for crowd in crowds))
        for k, (now, points) in enumerate(zip(t.tolist(), x.contiguous(), strict=True))
    )
    return torch.stack([torch.as_tensor(result) for result in results])
