"""Fingerprints, which tell whether two runs were given the same problem and settings."""

import dataclasses
import functools
import hashlib
import sys
from collections import deque
from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction
from operator import attrgetter, itemgetter
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from tdcfm.storage.catalogue import ADDED
from tdcfm.storage.tree import PLAIN, branches, bytes_of, is_user_code

# User code can reach the whole interpreter through its globals, so follow it only this far.
_DEEPEST_CODE = 6
_LIBRARIES = {"tdcfm", "torch", "numpy", "scipy", "shapely", *sys.stdlib_module_names}
# These keep their values out of their attributes. Slices are constants of the bytecode from 3.14.
_SHOWN_IN_FULL = (
    *(*PLAIN, bytes, bytearray, complex, range, slice, Decimal, Fraction, date, timedelta),
    *(PurePath, attrgetter, itemgetter, torch.dtype, torch.device),
)


def fingerprint(tree: Any) -> str:
    """A hash of `tree` that is the same in every process, and changes when any value in it does.

    A user's function counts by its bytecode and the values that it refers to, and a user's object
    by its methods and public attributes.

    >>> fingerprint({"cost": lambda x: 2 * x}) == fingerprint({"cost": lambda x: 3 * x})
    False
    """
    digest = hashlib.sha256()
    for piece in _pieces(tree, (), 0):
        digest.update(piece.encode() if isinstance(piece, str) else piece)
        digest.update(b"\0")
    return digest.hexdigest()


def _pieces(value: Any, above: tuple[int, ...], depth: int) -> Iterator[str | bytes | memoryview]:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, _SHOWN_IN_FULL):
        yield repr(value)
    elif isinstance(value, torch.Tensor):
        yield f"{value.dtype} {list(value.shape)}"
        yield bytes_of(value.to_dense())
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {list(value.shape)}"
        yield b"" if value.dtype.hasobject else value.tobytes()
    elif id(value) not in above and depth <= _DEEPEST_CODE:
        code = is_user_code(value)
        inside = _makings(value) if code else branches(value)
        for name in ADDED.get(type(value).__name__, ()) if _is_ours(value) else ():
            held, default = getattr(value, name), value.__dataclass_fields__[name].default
            if isinstance(held, PLAIN) and held == default:
                del inside[name if code else f".{name}"]
        if isinstance(value, torch.nn.Module):
            inside["weights"] = dict(value.state_dict())
        yield f"{type(value).__name__} {len(inside)}"
        deeper = depth + (code and not isinstance(value, CodeType) and not _is_ours(value))
        for name, item in inside.items():
            yield name
            yield from _pieces(item, (*above, id(value)), deeper)


def _is_ours(value: object) -> bool:
    return type(value).__module__.partition(".")[0] == "tdcfm"


def _makings(code: Any) -> dict[str, Any]:
    """What decides how a function, a class or an object behaves."""
    if isinstance(code, ModuleType):
        return {"name": code.__name__}
    if isinstance(code, set | frozenset):
        return {"members": sorted(fingerprint(m) for m in code if isinstance(m, (*PLAIN, tuple)))}
    if isinstance(code, deque):
        return {"items": list(code)}
    if isinstance(code, CodeType):
        return {"code": code.co_code, "constants": code.co_consts, "names": code.co_names}
    if isinstance(code, MethodType):
        return {"function": code.__func__, "self": code.__self__}
    if isinstance(code, functools.partial):
        return {"function": code.func, "arguments": code.args, "keywords": code.keywords}
    if isinstance(code, FunctionType | type) and _from_library(code):
        return {"name": code.__qualname__}
    if isinstance(code, FunctionType):
        used = [name for name in _names_in(code.__code__) if name in code.__globals__]
        return {
            "code": code.__code__,
            "defaults": (code.__defaults__, code.__kwdefaults__),
            "closure": [_contents(cell) for cell in code.__closure__ or ()],
            "globals": {name: code.__globals__[name] for name in used},
        }
    if isinstance(code, type):
        return {
            f"{base.__name__}.{name}": member
            for base in code.__mro__
            if not _from_library(base)
            for name, member in vars(base).items()
            if name == "__call__" or not name.startswith("_")
        } | {"name": code.__name__}
    return {"class": type(code), "name": getattr(code, "__qualname__", None), **_attributes(code)}


def _attributes(instance: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(instance):
        return {f.name: getattr(instance, f.name) for f in dataclasses.fields(instance) if f.init}
    lazy = (functools.cached_property, torch.distributions.utils.lazy_property)
    return {
        name: value
        for name, value in getattr(instance, "__dict__", {}).items()
        if not name.startswith("_") and not isinstance(getattr(type(instance), name, None), lazy)
    }


def _from_library(code: FunctionType | type) -> bool:
    """Whether its name says all. That of a lambda or a closure does not."""
    package = (code.__module__ or "").partition(".")[0]
    return package in _LIBRARIES and "<" not in code.__qualname__


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that is not bound yet
        return None
