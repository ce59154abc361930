"""Conversion of users' numbers, with errors that name the argument."""

import inspect
import math
import numbers
from annotationlib import Format
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tdcfm.support.gradients import needs_gradient, stacked, track

MAX_STEPS = 100_000
MAX_DIM = 10_000
MAX_NUMBERS = 1_000_000_000  # in one array of paths
FEW_NUMBERS = 256  # of a list, among which tensors with gradients are looked for


def as_array(values: Any, name: str) -> Tensor:
    """A finite float64 copy on the CPU."""
    if isinstance(values, Tensor):
        values = values.detach().to("cpu", torch.float64).numpy()
    try:
        if isinstance(values, list | tuple) and needs_gradient(values[:FEW_NUMBERS]):
            values = stacked(values).detach().numpy()
        with torch.inference_mode(False):  # or autograd could never use the copy
            array = torch.from_numpy(np.array(values, dtype=np.float64, order="C"))
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if not array.isfinite().all():
        row = int((~torch.atleast_1d(array).isfinite()).nonzero()[0, 0])
        raise ValueError(f"{name} holds NaN or infinity, first at index {row}; remove or fill it")
    return array


def as_point(values: Any, name: str) -> Tensor:
    """A vector of coordinates; a lone number is a point on the line."""
    point = torch.atleast_1d(as_array(values, name))
    if point.ndim != 1 or not len(point):
        raise ValueError(f"{name} must be a list of coordinates, not of shape {tuple(point.shape)}")
    return point


def as_number(value: Any, name: str) -> float:
    """One finite float."""
    array = as_array(value, name)
    if array.numel() != 1:
        raise ValueError(f"{name} must be one number, not of shape {tuple(array.shape)}")
    return float(array)


def as_positive(value: Any, name: str, or_zero: bool = False) -> float:
    """One finite float above zero."""
    number = as_number(value, name)
    if number < 0 or (number == 0 and not or_zero):
        raise ValueError(f"{name} must be {'zero or ' * or_zero}positive, not {number:g}")
    return number


def as_count(value: Any, name: str, least: int = 1, most: float = math.inf) -> int:
    """A whole number within limits."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if int(value) > most:
        raise ValueError(f"{name} is {value:,}, past the limit of {most:,}; ask for fewer")
    return int(value)


def checked_output(output: Any, shape: tuple[int, ...], like: Tensor, name: str) -> Tensor:
    """What a user's function returned, if it is finite and of the promised shape."""
    if not isinstance(output, Tensor | np.ndarray) or tuple(output.shape) != tuple(shape):
        got = f"shape {tuple(output.shape)}" if hasattr(output, "shape") else type(output).__name__
        raise ValueError(
            f"{name} returned {got} for points of shape {tuple(like.shape)}; "
            f"it must return a tensor of shape {tuple(shape)}"
        )
    result = torch.as_tensor(output).to(like)
    if torch.compiler.is_exporting() or result.sum().isfinite():
        return result
    if like.isfinite().all() and not result.isfinite().all():
        where = like[tuple((~result.isfinite()).nonzero()[0, : like.ndim - 1])]
        raise ValueError(
            f"{name} returned NaN or infinity at {[round(c, 4) for c in where[:6].tolist()]}; "
            "make it finite everywhere (for a place to keep out of, use Obstacle)"
        )
    return result


def signature_of(function: Any) -> inspect.Signature:
    """With its annotations left as text: they may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.STRING)


def check_arguments(function: Any, arguments: str, name: str) -> None:
    """Raise a ValueError unless `function` can be called with these, such as "t, x"."""
    try:
        signature_of(function).bind(*arguments.split(", "))
    except TypeError as error:
        raise ValueError(f"{name} must be a function of ({arguments}): {error}") from None
    except ValueError:  # a built-in function, which does not say what it takes
        pass


def name_of(function: Any) -> str:
    """How an error message refers to a user's function."""
    return str(getattr(function, "__name__", type(function).__name__))


def settle(part: object, **fields: Any) -> None:
    """Replace fields of a frozen dataclass by their checked forms, while it is being built."""
    for name, value in fields.items():
        if isinstance(value, Tensor | float):
            track(part, name, vars(part).get(name))
        object.__setattr__(part, name, value)
