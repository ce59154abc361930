"""Seeded runs that neither read nor change the caller's torch settings."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

# Users' parts draw from torch's ambient generator, of which a process has only one.
_GENERATOR = threading.RLock()


def cpu_by_default() -> AbstractContextManager[object]:
    """Make the CPU the default device. That slows every torch call, so only where it is not."""
    return nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")


@contextmanager
def seeded(seed: int | None, *streams: int | str) -> Iterator[None]:
    """Fork torch's random state and seed it; `streams` name independent uses of one seed.

    Without a seed, the operating system supplies one. Inside, the default device is the CPU.
    Threads take turns, so a thread inside must not wait for another that wants to enter.
    """
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with _GENERATOR, torch.random.fork_rng(devices=gpus), cpu_by_default():
        entropy = torch.Generator().seed() if seed is None else int(seed)
        digest = hashlib.sha256(repr((entropy, *streams)).encode()).digest()
        state = int.from_bytes(digest[:7], "big")
        torch.default_generator.manual_seed(state)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(state)
        yield
