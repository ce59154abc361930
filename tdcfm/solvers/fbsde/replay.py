"""Stored points and steps, encoded once, and the batches that are drawn from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tdcfm.nets import ValueNet

ENCODED_AT_ONCE = 2**18  # numbers in the points of one call, which then stays in the cache
DRAWN_AT_ONCE = 2**20  # numbers; several small batches share the cost of a draw


class Record:
    """Points (instants, m, d) with their times, surroundings and columns of targets.

    A row is one point: the net's inputs, then `columns`. Only the arguments need be saved.
    """

    def __init__(
        self, net: ValueNet, t: Tensor, x: Tensor, around: Tensor, columns: Tensor
    ) -> None:
        self.saved: dict[str, Any] = {"t": t, "x": x, "around": around}
        self.instants, self.paths = x.shape[:2]
        chunk = max(1, ENCODED_AT_ONCE // (self.paths * (x.shape[2] + 30)))
        with torch.no_grad():
            for k in range(0, len(x), chunk):
                some = slice(k, k + chunk)
                encoded = net.encode(t[some], x[some], around[some])
                if k == 0:
                    self.inputs = encoded.shape[2]
                    self.table = x.new_empty(*x.shape[:2], self.inputs + columns.shape[2])
                self.table[some, :, : self.inputs] = encoded
        self.table[..., self.inputs :] = columns
        self.saved["columns"] = self.table[..., self.inputs :]
        self.rows = self.table.flatten(0, 1)

    def raw(self, index: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The times, points and surroundings of some rows."""
        k, i = index // self.paths, index % self.paths
        return self.saved["t"][k], self.saved["x"][k, i], self.saved["around"][k, i]


@dataclass(frozen=True)
class Draw:
    """Random rows; for steps, also the rows that follow, and on request where both came from."""

    inputs: Tensor
    columns: Tensor
    later: Tensor | None = None
    raw: tuple[Tensor, ...] = ()


def draws(
    records: Sequence[Record], size: int, steps: bool = False, raw: bool = False
) -> Iterator[Draw]:
    """Endless batches, to which each record gives in proportion to its rows."""
    inputs, total = records[0].inputs, sum(len(record.rows) for record in records)
    batches = min(max(DRAWN_AT_ONCE // (size * records[0].rows.shape[1]), 1), 16)
    while True:
        parts = []
        for record in records:
            count = max(1, round(size * len(record.rows) / total))
            rows = len(record.rows) - steps * record.paths
            index = torch.randint(rows, (batches * count,), device=record.rows.device)
            found = [record.rows.index_select(0, index)]
            if steps:
                found.append(record.rows.index_select(0, index + record.paths)[:, :inputs])
            if raw:
                found += [*record.raw(index), record.raw(index + record.paths)[2]]
            parts.append([part.unflatten(0, (batches, count)) for part in found])
        for first, *rest in zip(
            *(torch.cat(same, 1) for same in zip(*parts, strict=True)), strict=True
        ):
            yield Draw(
                first[:, :inputs], first[:, inputs:], rest[0] if steps else None, tuple(rest[1:])
            )
