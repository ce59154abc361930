"""Seeded runs that neither read nor change the caller's torch settings."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch


@contextmanager
def seeded(seed: int | None, *streams: int | str) -> Iterator[None]:
    """Fork torch's random state and seed it; `streams` name independent uses of one seed.

    Without a seed, the operating system supplies one. Inside, the default device is the CPU.
    """
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    on_cpu = torch.get_default_device().type == "cpu"
    with torch.random.fork_rng(devices=gpus), nullcontext() if on_cpu else torch.device("cpu"):
        entropy = torch.Generator().seed() if seed is None else int(seed)
        digest = hashlib.sha256(repr((entropy, *streams)).encode()).digest()
        state = int.from_bytes(digest[:7], "big")
        torch.default_generator.manual_seed(state)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(state)
        yield
