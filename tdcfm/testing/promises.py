"""What parts of every kind promise."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def expect(holds: Any, otherwise: str) -> None:
    """Like `assert`, which `python -O` would skip."""
    if not holds:
        raise AssertionError(otherwise)


def close(a: Tensor, b: Tensor, tolerance: float = 1e-3) -> bool:
    """Whether two tensors agree to a share of their typical size."""
    a, b = a.detach().double(), b.detach().double()
    return a.shape == b.shape and torch.allclose(a, b, tolerance, tolerance * float(b.abs().mean()))


def expect_array(result: Any, shape: tuple[int, ...], name: str) -> Tensor:
    """`result` as a tensor, if it is finite and of that shape."""
    found = tuple(result.shape) if hasattr(result, "shape") else type(result).__name__
    expect(found == tuple(shape), f"{name} must have shape {tuple(shape)}, not {found}")
    expect(torch.as_tensor(result).isfinite().all(), f"{name} holds NaN or infinity")
    return torch.as_tensor(result)


def expect_pointwise(
    function: Callable[[Tensor], Any], x: Tensor, shape: tuple[int, ...], name: str
) -> Tensor:
    """`function(x)`, if each of its rows is a function of that row of x (n, d) alone."""
    given = x.clone()
    result = expect_array(function(given), shape, name).clone()
    expect(given.equal(x), f"{name} changes x in place")
    again = torch.as_tensor(function(x.clone()))
    expect(close(again, result), f"{name} differs between two calls with the same arguments")
    rows = torch.randperm(len(x))[: len(x) // 3]
    expect(
        close(torch.as_tensor(function(x[rows])), result[rows]),
        f"a row of {name} depends on the other rows of x; the crowd is in `population`",
    )
    return result
