"""Which group each body belongs to."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from tdcfm.marginals.constraint import name_row
from tdcfm.support.groups import in_group
from tdcfm.swarm.arrays import Array, Index


@dataclass(frozen=True)
class Roster:
    """The `sizes` of the groups, whose bodies stand in that order in every array.

    Bodies of one group are alike, so any of them may take any of that group's goals.
    """

    sizes: Mapping[str, int]

    @cached_property
    def groups(self) -> Index:
        """The number (n,) of each body's group."""
        return np.repeat(np.arange(len(self.sizes)), list(self.sizes.values()))

    @cached_property
    def rows(self) -> list[Index]:
        """The bodies of each group."""
        return [np.flatnonzero(self.groups == group) for group in range(len(self.sizes))]

    def locate(self, body: int, name: str) -> tuple[int, str]:
        """The body's row in its own group's points, and the `name` of those."""
        group = self.groups[body]
        return int(body - self.rows[group][0]), in_group(name, list(self.sizes)[group])

    def name_row(self, x: Array, body: int, name: str) -> str:
        """How an error refers to one body's point in x (n, d)."""
        return name_row(torch.from_numpy(x[self.rows[self.groups[body]]]), *self.locate(body, name))
