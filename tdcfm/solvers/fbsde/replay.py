"""Replay buffers: stored points with named columns, encoded once, and batches drawn from them."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from tdcfm.nets import ValueNet
from tdcfm.support.devices import at_once

ENCODED_AT_ONCE = 2**13  # points in one call, whose tables then stay in the cache
DRAWN_AT_ONCE = 2**20  # numbers; several small batches share the cost of a draw

#: Columns by name, each with a row for each point.
Rows = dict[str, Tensor]


class Record:
    """Points `x` (instants, m, d) at times `t`, with their `context` and other named columns.

    The net's "inputs" and all the columns share one table, so that a batch takes one look-up.
    """

    def __init__(
        self, net: ValueNet, t: Tensor, x: Tensor, context: Tensor, **columns: Tensor
    ) -> None:
        self.t, self.context, self.paths = t, context, x.shape[1]
        columns = {"t": t[:, None].expand(x.shape[:2]), "x": x, **columns}
        chunk = max(1, at_once(min(ENCODED_AT_ONCE, 2**18 // x.shape[2]), x) // self.paths)
        for first in range(0, len(x), chunk):
            some = slice(first, first + chunk)
            with torch.no_grad():
                encoded = net.encode(t[some], x[some], context[some])
            if first == 0:
                self._shapes = {"inputs": encoded.shape[2:]}
                self._shapes |= {name: column.shape[2:] for name, column in columns.items()}
                width = sum(map(math.prod, self._shapes.values()))
                self.table = x.new_empty(len(x) * self.paths, width)
                self.columns = self.named(self.table.unflatten(0, x.shape[:2]))
            self.columns["inputs"][some] = encoded
        for name, column in columns.items():
            self.columns[name].copy_(column)

    def named(self, rows: Tensor) -> Rows:
        """Views of the columns in rows (..., width) of the table."""
        pieces = rows.split(list(map(math.prod, self._shapes.values())), -1)
        pairs = zip(self._shapes.items(), pieces, strict=True)
        return {name: piece.view(*rows.shape[:-1], *shape) for (name, shape), piece in pairs}

    def arguments(self) -> Rows:
        """All that is needed, beside the net, to build this record again."""
        kept = {name: column for name, column in self.columns.items() if name != "inputs"}
        return kept | {"t": self.t, "context": self.context}


def draws(
    records: Sequence[Record], size: int, steps: bool = False, context: bool = False
) -> Iterator[Rows]:
    """Endless batches, to which each record gives in proportion to its rows.

    `steps` adds the "next_inputs" of each path, and `context` its "context" and "next_context".
    """
    total = sum(len(record.table) for record in records)
    numbers = at_once(DRAWN_AT_ONCE, records[0].table)
    batches = min(max(numbers // (size * records[0].table.shape[1]), 1), 16)
    while True:
        found = []
        for record in records:
            count, table = max(1, round(size * len(record.table) / total)), record.table
            index = torch.randint(
                len(table) - steps * record.paths, (batches * count,), device=table.device
            )
            wanted = {"rows": table.index_select(0, index)}
            if steps:
                wanted["next_rows"] = table.index_select(0, index + record.paths)
            if context:
                known = record.context.flatten(0, 1)
                wanted |= {"context": known[index], "next_context": known[index + record.paths]}
            found.append({name: v.unflatten(0, (batches, count)) for name, v in wanted.items()})
        drawn = {name: torch.cat([each[name] for each in found], 1) for name in found[0]}
        drawn |= records[0].named(drawn.pop("rows"))
        if steps:
            drawn["next_inputs"] = records[0].named(drawn.pop("next_rows"))["inputs"]
        for batch in zip(*(column.unbind() for column in drawn.values()), strict=True):
            yield dict(zip(drawn, batch, strict=True))
