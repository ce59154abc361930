"""The file format: safetensors, whose metadata holds the tree as JSON, a version and a checksum."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from tdcfm.storage.atomic import write_atomically
from tdcfm.storage.codec import Decoder, Encoder, MissingCode
from tdcfm.storage.tree import bytes_of
from tdcfm.support.randomness import seeded

VERSION = 3


def write(
    path: str | os.PathLike[str],
    tree: Any,
    kind: str,
    given: Mapping[str, object] | None = None,
    overwrite: bool = True,
) -> None:
    """Write `tree` to `path` atomically, as a file of this `kind` ("solution", "checkpoint").

    A tree is made of None, booleans, numbers, strings, lists, tuples, dicts, tensors, arrays and
    built-in parts. User code in it must be named in `given`, and only its name is written.
    """
    encoder = Encoder(given or {})
    root = encoder.encode(tree, kind)
    contents = {"version": VERSION, "kind": kind, "tree": root, "parts": encoder.parts}
    contents["sha256"] = _checksum(contents, encoder.tensors)
    write_atomically(path, save(encoder.tensors, {"tdcfm": json.dumps(contents)}), overwrite)


def read(path: str | os.PathLike[str], kind: str, given: Mapping[str, object] | None = None) -> Any:
    """The tree that `write` put at `path`, its tensors on the CPU.

    Raises `ValueError` for a file that is cut, corrupt, newer or of another kind.
    """
    contents, tensors = _open(path)
    if contents["kind"] != kind:
        raise ValueError(f"{path} is a tdcfm {contents['kind']}, not a {kind}")
    try:
        # A net draws random weights when it is built.
        with seeded(0):
            return Decoder(contents["parts"], tensors, given or {}).decode(contents["tree"])
    except MissingCode:
        raise
    except (ValueError, TypeError, LookupError, RuntimeError, AttributeError) as error:
        raise ValueError(f"{path} cannot be loaded: {error}") from error


def verify(path: str | os.PathLike[str]) -> None:
    """Raise `ValueError` if the file is cut, corrupt or newer."""
    _open(path)


def _open(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    Path(path).open("rb").close()  # for the system's own words on a missing file or a folder
    damaged = f"{path} is cut short or corrupt, or is not a tdcfm file: use another copy"
    try:
        with safe_open(path, framework="pt") as file:
            contents = json.loads((file.metadata() or {})["tdcfm"])
            if contents["version"] > VERSION:
                raise ValueError(
                    f"{path} has format version {contents['version']}, and this tdcfm reads up to "
                    f"version {VERSION}: upgrade tdcfm"
                )
            # Copies, because the file is mapped and may change under us.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        intact = contents.pop("sha256") == _checksum(contents, tensors)
    except (SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise ValueError(damaged) from error
    if not intact:
        raise ValueError(f"{path} is corrupt (its checksum does not match): use another copy")
    return contents, tensors


def _checksum(contents: dict[str, Any], tensors: Mapping[str, torch.Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(contents).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(bytes_of(tensor))
    return digest.hexdigest()
