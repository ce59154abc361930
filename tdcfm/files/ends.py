"""Sources, waypoints and targets in a problem file."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, PlainValidator, ValidationInfo

import tdcfm
from tdcfm import geometry, marginals
from tdcfm.files import limits
from tdcfm.files.columns import Selection
from tdcfm.files.point_table import PointTable
from tdcfm.files.points import read_table, split_by_time
from tdcfm.files.shapes import File, Matrix, Shape, Vector, read_shape
from tdcfm.files.tables import Table, fold_keys
from tdcfm.problem import Problem


@dataclass(frozen=True)
class Role:
    """Which end is being built and among which walls. It gathers the point files that are read."""

    name: str
    walls: geometry.Shape | None
    tables: list[PointTable]
    positions: int | None  # how many coordinates are positions, if velocities may follow


class EndTable(Table):
    relaxed: float | None = Field(None, gt=0)

    @abstractmethod
    def build(self, role: Role) -> Any: ...

    def end(self, role: Role) -> Any:
        """What `build` gives, relaxed if the table says so."""
        end = self.build(role)
        return marginals.Relaxed(end, self.relaxed) if self.relaxed else end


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
        if any(part.relaxed or isinstance(part, FreeTable) for part in self.parts):
            raise ValueError("a mixture's parts cannot be free or relaxed: relax the whole")
        return marginals.mixture([part.build(role) for part in self.parts], self.weights)


class RegionTable(EndTable):
    shape: Shape

    def build(self, role: Role) -> marginals.Marginal:
        return marginals.uniform(self.shape, outside=role.walls)


class PointFileTable(Table):
    """What to read of a file of points, and how to scale and shift them."""

    file: File | None = None
    columns: list[Any] | None = None
    decimal: str | None = None
    header: bool | None = None
    time_column: Any = None
    weights: Any = None
    scale: float = Field(1.0, gt=0)
    origin: Vector | None = None

    def read(self, file: Path, positions: int | None = None, **more: Any) -> PointTable:
        """The points. With so many `positions`, velocities may follow."""
        options = self.columns, self.decimal, self.header
        wanted = Selection(*options, time_column=self.time_column, weights=self.weights, **more)
        table = read_table(file, replace(wanted, velocities=bool(positions)))
        origin, width = self.origin or [], table.points.shape[1]
        if origin and len(origin) != min(width, positions or width):
            raise ValueError(f"origin needs {positions or width} numbers, as each point has")
        shift = origin + [0.0] * (width - len(origin))
        return replace(table, points=table.points * self.scale + shift)


class PointsTable(EndTable, PointFileTable):
    points: Matrix | None = None
    snapshot: float | Literal["all"] | None = None
    first: int | None = None
    goals: bool | None = None
    velocity: Vector | None = None
    bandwidth: float = Field(0.0, ge=0)

    def build(self, role: Role) -> marginals.Samples:
        if self.file is None or self.points is not None:
            inline = {"points", "weights", "bandwidth", "velocity", "relaxed"}
            if self.points is None or self.model_fields_set - inline:
                raise ValueError("give either a file with its options, or the points themselves")
            end = marginals.samples(self.points, self.weights, self.bandwidth)
        else:
            goals = role.name == "target" if self.goals is None else self.goals
            chosen = {"snapshot": self.snapshot, "first": self.first, "goals": goals}
            role.tables.append(table := self.read(self.file, role.positions, **chosen))
            end = marginals.samples(table.points, table.weights, self.bandwidth)
        if self.velocity is None:
            return end
        if not role.positions == len(self.velocity) == end.dim:
            raise ValueError(
                "velocity needs second-order dynamics, points that hold positions alone, and one "
                "number for each of their coordinates"
            )
        velocities = end.points.new_tensor(self.velocity).expand_as(end.points)
        return replace(end, points=torch.cat([end.points, velocities], 1))


def _places(table: Any, info: ValidationInfo) -> Any:
    points = str(fold_keys(table).get("kind")).lower() == "points"
    return EndTable.of_kind(table, info) if points else read_shape(table, info)


class FreeTable(EndTable):
    near: Annotated[Any, PlainValidator(_places)] = None
    weight: float = Field(1.0, gt=0)

    def build(self, role: Role) -> marginals.TerminalCost:
        if self.near is None and "weight" in self.model_fields_set:
            raise ValueError("weight is the price of ending away from near: give that too")
        near = self.near
        if isinstance(near, PointsTable):
            if near.model_fields_set & {"weights", "bandwidth", "relaxed"}:
                raise ValueError("the points of near take no weights, bandwidth or relaxed")
            near = near.build(role).points
        weight = 0.0 if near is None else self.weight
        return marginals.TerminalCost(marginals.SquaredDistance(near, weight))


class SnapshotsTable(PointFileTable):
    file: File
    sigma: float | None = Field(None, gt=0)

    def build(self, tables: list[PointTable]) -> Problem:
        """The problem of smooth paths through the points at each time."""
        tables.append(table := self.read(self.file, snapshot="all"))
        parts = split_by_time(table).items()
        snapshots = {time: marginals.samples(part.points, part.weights) for time, part in parts}
        problem: Problem = tdcfm.from_snapshots(snapshots, self.sigma)
        return problem
