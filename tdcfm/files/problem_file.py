"""Reads a problem, its solver and its seed from a TOML file. The file holds no code."""

import tomllib
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainValidator, ValidationError

from tdcfm import interactions
from tdcfm.files import limits
from tdcfm.files.ends import End, EndTable, Role, SnapshotsTable, Waypoint
from tdcfm.files.point_table import PointTable, rows_in_files
from tdcfm.files.solvers import make_solver
from tdcfm.files.tables import Context, Table, explain, fold_keys
from tdcfm.files.terms import Dynamics, Interaction, ObstacleTable
from tdcfm.geometry.shape import Union
from tdcfm.marginals import TerminalCost
from tdcfm.problem import Game, Problem
from tdcfm.problem.game import MOST_GROUPS
from tdcfm.sde import Brownian
from tdcfm.solvers import Solver
from tdcfm.support.groups import in_group
from tdcfm.support.terms import total

Tables = dict[str, list[PointTable]]


@dataclass(frozen=True)
class Job:
    """A problem or a game, with the seed and the `[solver]` table to solve it by.

    `tables` holds the point files that each end was read from, and `swarm` the `[swarm]` table:
    arguments for `plan_swarm`.
    """

    problem: Problem | Game
    seed: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    tables: Tables = field(default_factory=dict)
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


class SwarmTable(Table):
    radius: float | None = Field(None, gt=0)
    max_speed: float | None = Field(None, gt=0)
    max_acceleration: float | None = Field(None, gt=0)
    downwash: float = Field(1.0, ge=1)
    floor: float | None = None
    hurry: bool = False


class GroupTable(Table):
    source: End | None = None
    target: End | None = None
    waypoint: list[Waypoint] = Field([], max_length=limits.PARTS, fail_fast=True)
    obstacle: list[ObstacleTable] = Field([], fail_fast=True)
    interaction: list[Interaction] = Field([], max_length=limits.PARTS, fail_fast=True)
    dynamics: Dynamics | None = None

    def sharing(self, shared: GroupTable) -> GroupTable:
        """With the `shared` lists added to its own, and the other tables where it has none."""
        merged = {}
        for name in GroupTable.model_fields:
            own, common = getattr(self, name), getattr(shared, name)
            merged[name] = common + own if isinstance(own, list) else own or common
        return self.model_copy(update=merged)

    def costs(self) -> interactions.Interaction | None:
        """The sum of the obstacles and the other terms."""
        terms = [*(obstacle.build() for obstacle in self.obstacle), *self.interaction]
        return total(terms) if len(terms) > 1 else next(iter(terms), None)

    def problem(self, horizon: float, steps: int | None, tables: Tables) -> Problem:
        """The group's problem. The point files that it reads are added to `tables`."""
        solid = tuple(each.shape for each in self.obstacle if each.build().is_wall(horizon))
        dynamics = self.dynamics or Brownian()

        def built(end: EndTable | None, name: str) -> Any:
            if end is None:
                raise ValueError(f"{name} is missing")
            walls, read = Union(solid) if solid else None, tables.setdefault(name, [])
            try:
                return end.end(Role(name, walls, read, dynamics.positions))
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None

        source = built(self.source, "source")
        stops = [(t, waypoint.marginal) for waypoint in self.waypoint for t in waypoint.times]
        waypoints = {t: built(end, f"waypoint at t = {t:g}") for t, end in stops}
        if len(waypoints) < len(stops):
            raise ValueError("two waypoints have the same time: move one of them")
        for held in (waypoint.times for waypoint in self.waypoint):
            if any(held[0] < t < held[-1] for t in waypoints):
                raise ValueError(f"the hold from t = {held[0]:g} outlasts the next waypoint")
        target = built(self.target, "target")
        with rows_in_files(tables):
            problem = Problem(source, target, self.costs(), dynamics, horizon, steps, waypoints)
        dim = getattr(target.fn, "dim", None) if isinstance(target, TerminalCost) else None
        if dim not in (None, problem.positions, problem.dim):
            raise ValueError(f"target: near needs {problem.positions} coordinates, not {dim}")
        return problem


class Document(GroupTable):
    horizon: float = 1.0
    steps: int | None = None
    seed: int = Field(0, ge=0)
    groups: dict[str, GroupTable] = Field({}, min_length=1, max_length=MOST_GROUPS)
    snapshots: SnapshotsTable | None = None
    swarm: SwarmTable | None = None
    solver: Annotated[dict[str, Any], PlainValidator(fold_keys)] = Field({})

    def build(self) -> Job:
        tables: Tables = {}
        problem: Problem | Game
        if self.snapshots:
            problem = self._through(self.snapshots, tables)
        elif self.groups:
            problem = Game({name: self._group(name, tables) for name in self.groups})
        else:
            problem = self.problem(self.horizon, self.steps, tables)
        if isinstance(problem, Problem) and (names := problem.reacts_to):
            raise ValueError(f"of = {min(names)!r} names a group, and there is no [groups] table")
        bodies = self.swarm.model_dump(exclude_unset=True) if self.swarm else {}
        return Job(problem, self.seed, self.solver, tables, bodies)

    def _group(self, name: str, tables: Tables) -> Problem:
        own: Tables = {}
        try:
            problem = self.groups[name].sharing(self).problem(self.horizon, self.steps, own)
        except ValueError as error:
            raise ValueError(f"groups.{name}: {error}") from None
        tables |= {in_group(end, name): read for end, read in own.items()}
        return problem

    def _through(self, snapshots: SnapshotsTable, tables: Tables) -> Problem:
        implied = {"source", "target", "waypoint", "horizon", "dynamics", "groups"}
        if twice := implied & self.model_fields_set:
            raise ValueError(f"[snapshots] gives the ends, clock and dynamics: drop {min(twice)}")
        problem = snapshots.build(tables.setdefault("snapshots", []))
        return replace(problem, interaction=self.costs(), steps=self.steps or problem.steps)
