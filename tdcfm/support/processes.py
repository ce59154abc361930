"""The processes that train together under `torchrun`; usually there is only one."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

# Up to here messages cost more than their numbers, and gathering sends half as many as reducing.
GATHERED_NUMBERS = 2**18


@dataclass(frozen=True)
class ProcessGroup:
    """This process's place among the others, and the few things that they do together."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> ProcessGroup:
        """Join the process group if `torchrun` started several processes."""
        if not dist.is_available():
            return cls()
        if not dist.is_initialized():
            if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
                return cls()
            nccl = torch.cuda.is_available() and dist.is_nccl_available()
            dist.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo")
            atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        return cls(dist.get_rank(), dist.get_world_size())

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes files and shows progress."""
        return self.rank == 0

    def share(self, total: int) -> int:
        """One process's part of `total` paths."""
        return -(-total // self.size)

    def place(self, device: str) -> torch.device:
        """The device to work on: where several processes ask for "cuda", each takes its own."""
        if device == "cuda" and self.size > 1:
            return torch.device(device, int(os.environ.get("LOCAL_RANK", 0)))
        return torch.device(device)

    def gather(self, shard: Tensor, dim: int = 0) -> Tensor:
        """Every process's equally shaped shard, joined along `dim`."""
        if self.size == 1:
            return shard
        sent = _sendable(shard)
        shards = [torch.empty_like(sent) for _ in range(self.size)]
        with self._together():
            dist.all_gather(shards, sent)
        return torch.cat(shards, dim).to(shard.device)

    def average(self, tensor: Tensor) -> Tensor:
        """Replace `tensor` by its mean over the processes."""
        if self.size == 1:
            return tensor
        if self.size * tensor.numel() <= GATHERED_NUMBERS:
            return tensor.copy_(self.gather(tensor[None]).mean(0))
        with self._together():
            dist.all_reduce(sent := _sendable(tensor))
        return tensor.copy_(sent / self.size)

    def follow(self, tensor: Tensor) -> Tensor:
        """Replace `tensor` by the leader's."""
        if self.size > 1:
            with self._together():
                dist.broadcast(sent := _sendable(tensor), 0)
            tensor.copy_(sent)
        return tensor

    @contextmanager
    def _together(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise RuntimeError(
                f"process {self.rank} of {self.size} lost contact with another one, which has "
                "probably died; start them all again to resume from the checkpoint "
                f"({str(error).strip().splitlines()[0][:200]})"
            ) from error


def _sendable(tensor: Tensor) -> Tensor:
    """`tensor` on a device that the group can send from. A caller's NCCL group has only GPUs."""
    devices = [pair.partition(":")[0] for pair in dist.get_backend_config().split(",")]
    return (tensor if tensor.device.type in devices else tensor.to(devices[0])).contiguous()
