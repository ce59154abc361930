"""Obstacles, costs and dynamics in a problem file."""

from abc import abstractmethod
from typing import Annotated, Any

from pydantic import Field, PlainValidator, TypeAdapter, ValidationInfo

from tdcfm import interactions, sde
from tdcfm.files.shapes import Matrix, Shape, Vector
from tdcfm.files.tables import Table, fold_keys
from tdcfm.marginals import SquaredDistance


class ObstacleTable(Table):
    shape: Shape
    weight: float | None = None
    clearance: float = Field(0.0, ge=0)

    def build(self) -> interactions.Obstacle:
        return interactions.Obstacle(self.shape, self.weight, self.clearance)


class InteractionTable(Table):
    weight: float = 1.0

    @abstractmethod
    def build(self) -> interactions.Interaction: ...


class EntropyTable(InteractionTable):
    def build(self) -> interactions.Interaction:
        return self.weight * interactions.Entropy()


class CongestionTable(InteractionTable):
    length: float = 1.0
    of: str | None = None

    def build(self) -> interactions.Interaction:
        return self.weight * interactions.Congestion(self.length, self.of)


class AttractionTable(InteractionTable):
    of: str | None = None

    def build(self) -> interactions.Interaction:
        return self.weight * interactions.Pairwise(SquaredDistance(), self.of)


class ScheduleTable(Table):
    start: float
    end: float

    @abstractmethod
    def build(self) -> sde.LinearSchedule: ...


class LinearTable(ScheduleTable):
    def build(self) -> sde.LinearSchedule:
        return sde.LinearSchedule(self.start, self.end)


class CosineTable(ScheduleTable):
    def build(self) -> sde.LinearSchedule:
        return sde.CosineSchedule(self.start, self.end)


def _sigma(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, dict):
        return ScheduleTable.of_kind(value, info).build()
    form: Any = float
    if isinstance(value, list):
        form = Matrix if value and isinstance(value[0], list) else Vector
    return TypeAdapter(form).validate_python(value, strict=True)


class DriftTable(Table):
    matrix: float | Matrix = 0.0
    offset: float | Vector = 0.0

    def build(self) -> sde.LinearDrift:
        return sde.LinearDrift(self.matrix, self.offset)


class DynamicsTable(Table):
    sigma: Annotated[Any, PlainValidator(_sigma)] = 1.0

    @abstractmethod
    def build(self) -> sde.Dynamics: ...


class BrownianTable(DynamicsTable):
    drift: DriftTable | None = None

    def build(self) -> sde.Dynamics:
        return sde.Brownian(self.sigma, self.drift.build() if self.drift else None)


class SecondOrderTable(DynamicsTable):
    dim: int
    drag: float = 0.0
    force: DriftTable | None = None

    def build(self) -> sde.Dynamics:
        force = self.force.build() if self.force else None
        return sde.SecondOrder(self.dim, self.sigma, self.drag, force)


def _interaction(table: Any, info: ValidationInfo) -> interactions.Interaction:
    return InteractionTable.of_kind(table, info).build()


def _dynamics(table: Any, info: ValidationInfo) -> sde.Dynamics:
    table = fold_keys(table)
    if "kind" not in table and (own := table.keys() & {"dim", "drag", "force"}):
        raise ValueError(f'{min(own)} is for bodies with momentum: add kind = "second-order"')
    return DynamicsTable.of_kind({"kind": "brownian"} | table, info).build()


Interaction = Annotated[Any, PlainValidator(_interaction)]
Dynamics = Annotated[Any, PlainValidator(_dynamics)]
