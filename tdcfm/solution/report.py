"""Measures a solution on fresh paths, and says whether it solves its problem."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import torch

from tdcfm.marginals import TerminalCost
from tdcfm.measuring.itinerary import end_costs, follow, whole_gap
from tdcfm.measuring.path_statistics import PathContacts, RunawayPaths
from tdcfm.measuring.solved import Solved
from tdcfm.measuring.structure import Structure
from tdcfm.measuring.trial import Gap, Trial, usual_paths
from tdcfm.measuring.verdict import Verdict, scale_of
from tdcfm.metrics import Distance, energy_distance, sliced_wasserstein
from tdcfm.support.checks import as_count
from tdcfm.support.randomness import seeded

MOST_NUMBERS = 20_000_000  # paths x dimensions
TRAINING_DIVERGED = 'the paths: training diverged; lower learning_rate, or try dtype="float64"'


@dataclass(frozen=True, repr=False)
class Report:
    """What `paths` fresh paths showed. Costs are in nats a path; None means not measured.

    `gap` estimates the KL divergence of the paths from those of the exact solution, and
    `margin_cost` the part of it that buys a safe distance from walls to keep out of. `reasons`
    lists whatever keeps the solution from counting as converged.
    """

    solver: str
    paths: int
    steps: int
    reasons: tuple[str, ...]
    diverged: bool = False
    control_cost: float | None = None
    running_cost: float | None = None
    sliced_wasserstein: Distance | None = None
    energy_distance: Distance | None = None
    arrived: float | None = None
    touched: float | None = None
    touched_noise_free: float | None = None
    mean_field_residual: float | None = None
    seconds: float | None = None
    gap: float | None = None
    terminal_cost: float | None = None
    margin_cost: float | None = None

    @property
    def converged(self) -> bool:
        """Whether the gap is small, the target met, the walls respected and the crowd settled."""
        return not self.reasons

    @property
    def total_cost(self) -> float | None:
        """E ∫ (½|Z|² + F) dt, and what is paid at free and relaxed ends."""
        if self.control_cost is None or self.running_cost is None:
            return None
        return self.control_cost + self.running_cost + (self.terminal_cost or 0.0)

    def to_dict(self) -> dict[str, Any]:
        """The figures as strict JSON values: NaN and infinity become None."""
        names = ["converged", *(field.name for field in fields(self)), "total_cost"]
        return {name: _plain(getattr(self, name)) for name in names}

    def to_json(self) -> str:
        """`to_dict` as text."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"

    def __repr__(self) -> str:
        rows = [
            ("gap from the exact solution", self.gap, "about {:.2f} nats"),
            ("  of which, the walls' margin", self.margin_cost, "about {:.2f} nats"),
            ("control cost", self.control_cost, "{:.4g} nats"),
            ("running cost", self.running_cost, "{:.4g} nats"),
            ("cost at free ends", self.terminal_cost, "{:.4g} nats"),
            ("sliced W1 to the target", self.sliced_wasserstein, "{}"),
            ("energy distance to the target", self.energy_distance, "{}"),
            ("arrived", self.arrived, "{:.1%}"),
            ("touched a wall", self.touched, "{:.2%}"),
            ("touched a wall, noise-free", self.touched_noise_free, "{:.2%}"),
            ("mean-field residual", self.mean_field_residual, "{:.2g} nats"),
            ("time to solve", self.seconds, "{:.1f} s"),
        ]
        verdict = "Converged" if self.converged else "NOT CONVERGED"
        lines = [f"{verdict}: {self.solver}, {self.steps} steps, {self.paths:,} fresh paths"]
        lines += [f"  - {reason}" for reason in self.reasons]
        lines += [f"  {name:<31}{form.format(v)}" for name, v, form in rows if v is not None]
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class GameReport(Mapping[str, Report]):
    """A `Report` for each group's name, given the crowds that the other groups really make."""

    groups: Mapping[str, Report]

    @property
    def reasons(self) -> tuple[str, ...]:
        """Every group's reasons, each after its name."""
        return tuple(f"{name}: {why}" for name, each in self.items() for why in each.reasons)

    @property
    def converged(self) -> bool:
        """Whether every group has."""
        return not self.reasons

    @property
    def gap(self) -> float | None:
        """The sum of the groups' gaps from their best responses."""
        gaps = [each.gap for each in self.values() if each.gap is not None]
        return sum(gaps) if len(gaps) == len(self) else None

    def to_dict(self) -> dict[str, Any]:
        """The figures as strict JSON values."""
        whole = {name: _plain(getattr(self, name)) for name in ("converged", "reasons", "gap")}
        return whole | {"groups": {name: each.to_dict() for name, each in self.items()}}

    def to_json(self) -> str:
        """`to_dict` as text."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"

    def __getitem__(self, name: str) -> Report:
        return self.groups[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.groups)

    def __len__(self) -> int:
        return len(self.groups)

    def __repr__(self) -> str:
        return "\n".join(f"[{name}] {each!r}" for name, each in self.items())


@torch.no_grad()
def measure(solution: Solved, n: int | None = None, seed: int = 0) -> Report:
    """Follow n fresh agents, by default 4,096 and fewer if that is slow, and judge the result.

    Memory grows with n x dimension, not with the steps. A larger n shows smaller misses.
    """
    most = MOST_NUMBERS // solution.problem.dim
    n = as_count(usual_paths(solution) if n is None else n, "n, the number of paths,", 64, most)
    with seeded(seed, "report"):
        try:
            report = (_measure_legs if solution.problem.is_pinned else _measure_whole)(
                solution, n, seed
            )
        except RunawayPaths as error:
            reason = f"the paths: {error}; check that the drift and the costs stay finite"
            known = _known(solution, n)
            report = replace(known, reasons=(*known.reasons, reason), diverged=True)
    return replace(report, seconds=solution.diagnostics.get("seconds"))


def _known(solution: Solved, n: int) -> Report:
    failed = bool(solution.diagnostics.get("diverged"))
    return Report(solution.solver, n, solution.clock.steps, (TRAINING_DIVERGED,) * failed, failed)


def _measure_legs(solution: Solved, n: int, seed: int) -> Report:
    """Each leg on its own, by agents that start on its source."""
    reports = []
    for leg in solution.legs:
        problem, (source, target) = leg.problem, leg.problem.constraints
        trial = Trial.run(leg, problem.draw(source, n), Structure.of(problem, target), seed)
        report, verdict = _judged(trial)
        more = verdict.of_gap(trial.gap, verdict.cost, list(report.reasons))
        reports.append(_with_gap(report, trial.gap, more))
    return _joined(solution, reports)


def _measure_whole(solution: Solved, n: int, seed: int) -> Report:
    """Legs that depend on each other, by agents that go all the way."""
    trials = follow(solution, n, seed)
    reports, verdicts = zip(*map(_judged, trials), strict=True)
    report, gap = _joined(solution, list(reports)), whole_gap(trials)
    more = verdicts[0].of_gap(gap, scale_of(trials), list(report.reasons))
    return replace(_with_gap(report, gap, more), terminal_cost=end_costs(trials))


def _with_gap(report: Report, gap: Gap, reasons: Iterator[str]) -> Report:
    nats = sum(gap) + (report.margin_cost or 0.0)
    return replace(report, reasons=(*report.reasons, *reasons), gap=nats)


def _judged(trial: Trial) -> tuple[Report, Verdict]:
    """All but the gap."""
    solution, statistics, seed, n = trial.solution, trial.statistics, trial.seed, len(trial.ends)
    problem, goals = solution.problem, trial.end.atoms
    few, flow_ends = max(64, n // (8 if goals else 16)), None
    flow = PathContacts(solution, few, statistics.limit)
    if problem.walls or goals:
        flow_ends = solution.sample(few, False, seed, [problem.horizon], flow).x[0].cpu().double()
    verdict, known = Verdict(trial, flow, flow_ends), _known(solution, n)
    if not isinstance(trial.end.end, TerminalCost):
        known = replace(
            known,
            sliced_wasserstein=sliced_wasserstein(trial.ends, trial.target[: 2 * n], seed=seed),
            energy_distance=energy_distance(trial.ends[:2048], trial.target[:2048], seed=seed),
        )
    report = replace(
        known,
        reasons=(*known.reasons, *verdict.faults()),
        control_cost=statistics.control_cost,
        running_cost=statistics.running_cost,
        margin_cost=statistics.margin.nats if statistics.margin else None,
        arrived=verdict.arrived,
        touched=statistics.touched() if problem.walls else None,
        touched_noise_free=flow.touched() if problem.walls else None,
        mean_field_residual=trial.mean_field_residual,
    )
    return report, verdict


def _joined(solution: Solved, legs: list[Report]) -> Report:
    """Nats add up over the legs. The distances are the last leg's, and `arrived` the worst."""
    if len(legs) == 1:
        return legs[0]

    def over(name: str, join: Any) -> Any:
        values = [value for leg in legs if (value := getattr(leg, name)) is not None]
        return join(values) if values else None

    def either(shares: list[float]) -> float:
        return 1 - math.prod(1 - share for share in shares)

    named = zip(solution.problem.constraints[1:], legs, strict=True)
    sums = ("steps", "gap", "margin_cost", "control_cost", "running_cost", "mean_field_residual")
    return replace(
        legs[-1],
        reasons=tuple(f"{why} (up to the {end.name})" for end, leg in named for why in leg.reasons),
        diverged=over("diverged", any),
        arrived=over("arrived", min),
        **{name: over(name, sum) for name in sums},
        **{name: over(name, either) for name in ("touched", "touched_noise_free")},
    )


def _plain(value: Any) -> Any:
    if isinstance(value, Distance):
        return {name: _plain(number) for name, number in value._asdict().items()}
    if isinstance(value, tuple):
        return list(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
