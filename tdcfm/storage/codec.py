"""Trees to JSON and tensors, and back.

None, booleans, finite numbers, strings and lists are themselves. Any other node is an object whose
first key says what it is. Parts stand once in a list, children first, and are referred to by index.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from tdcfm.storage.catalogue import RENAMED, class_named, name_of
from tdcfm.storage.tree import PLAIN, arguments_of


class MissingCode(ValueError):
    """The file refers to user code by a name that the reader did not supply."""

    def __init__(self, name: str) -> None:
        super().__init__(f"it needs the user code {name}")
        self.name = name


class Encoder:
    """Turns trees into JSON, gathering `parts` and `tensors` on the way.

    `given` names the user code that may be met: objects, and the classes of nets.
    """

    def __init__(self, given: Mapping[str, object]) -> None:
        self.parts: list[dict[str, Any]] = []
        self.tensors: dict[str, torch.Tensor] = {}
        self._storages: set[int] = set()
        # Each object is kept beside its node, so that its id cannot be reused.
        self._seen: dict[int, tuple[object, Any]] = {
            id(code): (code, {"given": name}) for name, code in reversed(list(given.items()))
        }

    def encode(self, value: Any, place: str) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if isinstance(value, PLAIN):
            return value
        if isinstance(value, list | tuple):
            items = [self.encode(item, f"{place}[{index}]") for index, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, dict):
            pairs = value.items()
            return {
                "dict": [
                    [self.encode(k, place), self.encode(v, f"{place}[{k!r}]")] for k, v in pairs
                ]
            }
        if isinstance(value, torch.dtype):
            return {"dtype": str(value).removeprefix("torch.")}
        if id(value) not in self._seen:
            self._seen[id(value)] = value, self._object(value, place)
        return self._seen[id(value)][1]

    def _object(self, value: Any, place: str) -> dict[str, Any]:
        if isinstance(value, np.ndarray):
            return {"array": self._tensor(torch.from_numpy(value.copy(order="K")))}
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        kind: Any = name_of(type(value))
        if kind is None and id(type(value)) in self._seen:
            kind = self._seen[id(type(value))][1]
        if kind is None:
            what = getattr(value, "__qualname__", type(value).__qualname__)
            raise ValueError(f"{place} cannot be saved: {what} is code, and files hold only data")
        arguments = arguments_of(value).items()
        part = {
            "class": kind,
            "arguments": {name: self.encode(item, f"{place}.{name}") for name, item in arguments},
        }
        if isinstance(value, torch.nn.Module):
            part["weights"] = self.encode(value.state_dict(), place)
            part["trainable"] = any(weight.requires_grad for weight in value.parameters())
            part["training"] = value.training
        self.parts.append(part)
        return {"part": len(self.parts) - 1}

    def _tensor(self, tensor: torch.Tensor) -> dict[str, Any]:
        name = str(len(self.tensors))
        node: dict[str, Any] = {"tensor": name}
        tensor = tensor.detach().cpu()
        if not tensor.is_contiguous():
            # Matrix products round differently in another memory layout, so keep this one.
            order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
            node["permute"] = [order.index(axis) for axis in range(tensor.ndim)]
            tensor = tensor.permute(order).contiguous()
        if tensor.untyped_storage().data_ptr() in self._storages:
            tensor = tensor.clone()  # safetensors refuses tensors that share memory
        self._storages.add(tensor.untyped_storage().data_ptr())
        self.tensors[name] = tensor
        return node


class Decoder:
    """Undoes `Encoder`. It calls no class but those of the catalogue and those in `given`."""

    def __init__(
        self, parts: list[Any], tensors: Mapping[str, torch.Tensor], given: Mapping[str, object]
    ) -> None:
        self._tensors = tensors
        self._given = given
        self._parts: list[object] = []
        for part in parts:
            self._parts.append(self._build(part))

    def decode(self, node: Any) -> Any:
        match node:
            case list():
                return [self.decode(item) for item in node]
            case {"tuple": items}:
                return tuple(self.decode(items))
            case {"dict": pairs}:
                return dict(self.decode(pairs))
            case {"float": text}:
                return float(text)
            case {"dtype": name} if isinstance(vars(torch).get(name), torch.dtype):
                return vars(torch)[name]
            case {"tensor": name, "permute": order}:
                return self._tensors[name].permute(order)
            case {"tensor": name}:
                return self._tensors[name]
            case {"array": tensor}:
                return self.decode(tensor).numpy()
            case {"part": index}:
                return self._parts[index]
            case {"given": name}:
                if name not in self._given:
                    raise MissingCode(name)
                return self._given[name]
            case dict():
                raise ValueError(f"it holds an entry of the unknown sort {list(node)}")
        return node

    def _build(self, part: dict[str, Any]) -> object:
        kind = part["class"]
        build = class_named(kind) if isinstance(kind, str) else self.decode(kind)
        if not isinstance(build, type):
            raise ValueError(f"{build!r} is not a class")
        renamed = RENAMED.get(kind, {}) if isinstance(kind, str) else {}
        arguments = part["arguments"].items()
        # A class may skip checks that a later release added, or that are slow.
        build = getattr(build, "restored", build) if isinstance(kind, str) else build
        built = build(**{renamed.get(name, name): self.decode(item) for name, item in arguments})
        if isinstance(built, torch.nn.Module):
            weights = self.decode(part["weights"])
            dtypes = [weight.dtype for weight in weights.values() if weight.is_floating_point()]
            if dtypes:
                built.to(dtypes[0])  # for the buffers that a state_dict leaves out
            built.load_state_dict(weights, assign=True)
            built.train(part["training"]).requires_grad_(part["trainable"])
        return built
