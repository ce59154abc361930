"""Sources, waypoints and targets in a problem file."""

from abc import abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, ValidationInfo

from tdcfm import geometry, marginals
from tdcfm.files import limits
from tdcfm.files.columns import Selection
from tdcfm.files.point_table import PointTable
from tdcfm.files.points import read_table
from tdcfm.files.shapes import File, Matrix, Shape, Vector
from tdcfm.files.tables import Table, fold_keys


@dataclass(frozen=True)
class Role:
    """Which end is being built and among which walls. It gathers the point files that are read."""

    name: str
    walls: geometry.Shape | None
    tables: list[PointTable]


class EndTable(Table):
    @abstractmethod
    def build(self, role: Role) -> marginals.Marginal: ...


End = Annotated[Any, PlainValidator(EndTable.of_kind)]


class WaypointTable(Table):
    time: float
    hold: float = Field(0.0, ge=0)
    marginal: End

    @property
    def times(self) -> list[float]:
        """A hold is the same marginal at two times."""
        return [self.time, self.time + self.hold] if self.hold else [self.time]


def _waypoint(table: Any, info: ValidationInfo) -> WaypointTable:
    end = fold_keys(table)
    timing = {key: end.pop(key) for key in ("time", "hold") if key in end}
    return WaypointTable.model_validate(timing | {"marginal": end}, context=info.context)


Waypoint = Annotated[Any, PlainValidator(_waypoint)]


class GaussianTable(EndTable):
    mean: Vector
    std: float | Vector | None = None
    covariance: Matrix | None = None

    def build(self, role: Role) -> marginals.Marginal:
        return marginals.gaussian(self.mean, self.std, self.covariance)


class MixtureTable(EndTable):
    parts: list[End] = Field(min_length=1, max_length=limits.PARTS, fail_fast=True)
    weights: Vector | None = None

    def build(self, role: Role) -> marginals.Marginal:
        return marginals.mixture([part.build(role) for part in self.parts], self.weights)


class RegionTable(EndTable):
    shape: Shape

    def build(self, role: Role) -> marginals.Marginal:
        return marginals.uniform(self.shape, outside=role.walls)


class PointsTable(EndTable):
    file: File | None = None
    points: Matrix | None = None
    columns: list[Any] | None = None
    decimal: str | None = None
    header: bool | None = None
    snapshot: float | Literal["all"] | None = None
    time_column: Any = None
    weights: Any = None
    first: int | None = None
    goals: bool | None = None
    bandwidth: float = Field(0.0, ge=0)
    scale: float = Field(1.0, gt=0)
    origin: Vector | None = None

    def build(self, role: Role) -> marginals.Marginal:
        if self.file is None or self.points is not None:
            if self.points is None or self.model_fields_set - {"points", "weights", "bandwidth"}:
                raise ValueError("give either a file with its options, or the points themselves")
            return marginals.samples(self.points, self.weights, self.bandwidth)
        wanted = {option.name: getattr(self, option.name) for option in fields(Selection)}
        wanted["goals"] = role.name == "target" if self.goals is None else self.goals
        table = read_table(self.file, Selection(**wanted))
        if self.origin and len(self.origin) != table.points.shape[1]:
            raise ValueError(f"origin needs {table.points.shape[1]} numbers, as each point has")
        table = replace(table, points=table.points * self.scale + (self.origin or 0.0))
        role.tables.append(table)
        return marginals.samples(table.points, table.weights, self.bandwidth)
