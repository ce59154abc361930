"""Adam in the eigenbasis of each layer's gradients (SOAP, Vyas et al. 2024).

Small nets gain far more from it per second than from Adam. It does without torch.optim, whose
first use takes over a second.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from tdcfm.support.processes import ProcessGroup

MOMENTUM, MEMORY = 0.95, 0.99
REFRESH = 40  # updates between new eigenbases
WIDEST = 512  # side of a matrix that still gets one


class Soap:
    """With `rotate` off, this is plain Adam."""

    def __init__(
        self, parameters: Iterable[Tensor], processes: ProcessGroup, rotate: bool = True
    ) -> None:
        self.parameters = [p for p in parameters if p.requires_grad]
        self.processes, self.count = processes, 0
        self.flat = self.parameters[0].new_zeros(3, sum(p.numel() for p in self.parameters))
        self.work, self.first, self.second = (
            [piece.view_as(p) for piece, p in zip(self._pieces(row), self.parameters, strict=True)]
            for row in self.flat
        )
        # For each side of each matrix: the gradients' second moment, and its eigenvectors.
        self.sides = {
            (i, side): torch.eye(p.shape[side]).to(p).repeat(2, 1, 1)
            for i, p in enumerate(self.parameters)
            for side in (0, 1)
            if rotate and p.ndim == 2 and 1 < p.shape[side] <= WIDEST
        }
        self._views = [
            (self.work[i], side, both[0], both[1]) for (i, side), both in self.sides.items()
        ]
        for _, _, moment, _ in self._views:
            moment.zero_()

    @torch.no_grad()
    def step(self, loss: Tensor, rate: float) -> None:
        """Move the parameters down the gradient of `loss`, averaged over the processes."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        work, first, second = self.flat
        torch.cat([gradient.flatten() for gradient in gradients], out=work)
        self.processes.average(work)
        if self.count < REFRESH or self.count % 4 == 0:
            for gradient, side, moment, _ in self._views:
                rows = gradient.T if side else gradient
                moment.addmm_(rows, rows.T, beta=0.97)
        self.count += 1
        if self.count % REFRESH == 0 or self.count in (2, 5, 10, 20):
            self._refresh()
        for gradient, side, _, basis in self._views:
            gradient.copy_(gradient @ basis if side else basis.T @ gradient)
        first.lerp_(work, 1 - MOMENTUM)
        second.lerp_(work.square_(), 1 - MEMORY)
        torch.div(first, second.sqrt().add_(1e-12), out=work)
        for update, side, _, basis in self._views:
            update.copy_(update @ basis.T if side else basis @ update)
        unbias = (1 - MEMORY**self.count) ** 0.5 / (1 - MOMENTUM**self.count)
        torch._foreach_add_(self.parameters, self.work, alpha=-rate * unbias)

    def state(self) -> dict[str, Any]:
        """All that `restore` needs."""
        return {"count": self.count, "tensors": [self.flat, *self.sides.values()]}

    def restore(self, state: dict[str, Any]) -> None:
        """Carry on from a saved `state`."""
        self.count = state["count"]
        for own, saved in zip(self.state()["tensors"], state["tensors"], strict=True):
            own.copy_(saved)

    def _pieces(self, row: Tensor) -> tuple[Tensor, ...]:
        return row.split([p.numel() for p in self.parameters])

    def _refresh(self) -> None:
        for (i, side), (moment, basis) in self.sides.items():
            scaled = moment.nan_to_num(0, 0, 0) / moment.abs().max().clamp_min(1e-30).nan_to_num(1)
            scaled.diagonal().add_(1e-6)
            new = self.processes.follow(
                torch.linalg.eigh(scaled.double()).eigenvectors.to(basis).contiguous()
            )
            turn = basis.T @ new
            for table, by in ((self.first[i], turn), (self.second[i], turn.square())):
                table.copy_(table @ by if side else by.T @ table)
            basis.copy_(new)
