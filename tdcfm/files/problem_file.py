"""Reads a problem, its solver and its seed from a TOML file. The file holds no code."""

import tomllib
from abc import abstractmethod
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainValidator, TypeAdapter, ValidationError, ValidationInfo

from tdcfm import interactions, sde
from tdcfm.files import limits
from tdcfm.files.ends import End, EndTable, Role, Waypoint
from tdcfm.files.point_table import PointTable, rows_in_files
from tdcfm.files.shapes import Matrix, Shape, Vector
from tdcfm.files.solvers import make_solver
from tdcfm.files.tables import Context, Table, explain, fold_keys
from tdcfm.geometry.shape import Union
from tdcfm.marginals import Marginal
from tdcfm.problem import Problem
from tdcfm.solvers import Solver


@dataclass(frozen=True)
class Job:
    """A problem with the seed and the `[solver]` table to solve it by.

    `tables` holds the point files that each end was read from, and `swarm` the `[swarm]` table:
    arguments for `plan_swarm`.
    """

    problem: Problem
    seed: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, list[PointTable]] = field(default_factory=dict)
    swarm: dict[str, Any] = field(default_factory=dict)

    def solver(self, **changes: Any) -> Solver:
        """The solver that the settings describe, after `changes` to them."""
        kinds = {
            str(table["kind"]).lower() for table in (self.settings, changes) if "kind" in table
        }
        # One solver's settings mean nothing to another.
        return make_solver(self.problem, changes if len(kinds) > 1 else self.settings | changes)


def read_job(path: str | PathLike[str]) -> Job:
    """The job in a problem file: `tdcfm.solve(job.problem, job.solver(), seed=job.seed)`."""
    path = Path(path)
    limits.check_size(path, limits.PROBLEM_BYTES)
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return Document.model_validate(document, context=Context(path.parent)).build()
    except ValidationError as error:
        raise ValueError(f"{path}: {explain(error)}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    except RecursionError:
        raise ValueError(f"{path} nests its tables too deeply") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


class ObstacleTable(Table):
    shape: Shape
    weight: float | None = None
    clearance: float = Field(0.0, ge=0)


class InteractionTable(Table):
    weight: float = 1.0

    @abstractmethod
    def build(self) -> interactions.Interaction: ...


class EntropyTable(InteractionTable):
    def build(self) -> interactions.Interaction:
        return self.weight * interactions.Entropy()


class CongestionTable(InteractionTable):
    length: float = 1.0

    def build(self) -> interactions.Interaction:
        return self.weight * interactions.Congestion(self.length)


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


def _interaction(table: Any, info: ValidationInfo) -> interactions.Interaction:
    return InteractionTable.of_kind(table, info).build()


def _sigma(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, dict):
        return ScheduleTable.of_kind(value, info).build()
    return TypeAdapter(float).validate_python(value, strict=True)


class DriftTable(Table):
    matrix: float | Matrix = 0.0
    offset: float | Vector = 0.0


class DynamicsTable(Table):
    sigma: Annotated[Any, PlainValidator(_sigma)] = 1.0
    drift: DriftTable | None = None

    def build(self) -> sde.Dynamics:
        drift = sde.LinearDrift(self.drift.matrix, self.drift.offset) if self.drift else None
        return sde.Brownian(self.sigma, drift)


class SwarmTable(Table):
    radius: float | None = Field(None, gt=0)
    max_speed: float | None = Field(None, gt=0)
    max_acceleration: float | None = Field(None, gt=0)
    downwash: float = Field(1.0, ge=1)
    floor: float | None = None
    hurry: bool = False


class Document(Table):
    horizon: float = 1.0
    steps: int | None = None
    seed: int = Field(0, ge=0)
    source: End
    target: End
    waypoint: list[Waypoint] = Field([], max_length=limits.PARTS, fail_fast=True)
    obstacle: list[ObstacleTable] = Field([], fail_fast=True)
    interaction: list[Annotated[Any, PlainValidator(_interaction)]] = Field(
        [], max_length=limits.PARTS, fail_fast=True
    )
    dynamics: DynamicsTable | None = None
    swarm: SwarmTable | None = None
    solver: Annotated[dict[str, Any], PlainValidator(fold_keys)] = Field({})

    def build(self) -> Job:
        obstacles = [interactions.Obstacle(o.shape, o.weight, o.clearance) for o in self.obstacle]
        solid = tuple(obstacle.shape for obstacle in obstacles if obstacle.is_wall(self.horizon))
        tables: dict[str, list[PointTable]] = {}

        def marginal(end: EndTable, name: str) -> Marginal:
            role = Role(name, Union(solid) if solid else None, tables.setdefault(name, []))
            try:
                return end.build(role)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None

        source = marginal(self.source, "source")
        stops = [(t, waypoint.marginal) for waypoint in self.waypoint for t in waypoint.times]
        waypoints = {t: marginal(end, f"waypoint at t = {t:g}") for t, end in stops}
        if len(waypoints) < len(stops):
            raise ValueError("two waypoints have the same time: move one of them")
        for held in (waypoint.times for waypoint in self.waypoint):
            if any(held[0] < t < held[-1] for t in waypoints):
                raise ValueError(f"the hold from t = {held[0]:g} outlasts the next waypoint")
        target = marginal(self.target, "target")
        terms = [*obstacles, *self.interaction]
        interaction = sum(terms[1:], terms[0]) if terms else None
        dynamics = (self.dynamics or DynamicsTable()).build()
        with rows_in_files(tables):
            problem = Problem(
                source, target, interaction, dynamics, self.horizon, self.steps, waypoints
            )
        bodies = self.swarm.model_dump(exclude_unset=True) if self.swarm else {}
        return Job(problem, self.seed, self.solver, tables, bodies)
