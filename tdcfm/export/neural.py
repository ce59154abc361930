"""A net's drift, for a tracer."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from tdcfm.density.population import Population
from tdcfm.export.crowds import traceable_problem
from tdcfm.export.obstacles import TraceableFilter, traceable_obstacle
from tdcfm.export.tracing import Drift
from tdcfm.interactions import Obstacle
from tdcfm.interactions.braking import BrakingFilter
from tdcfm.interactions.safety import SafetyFilter
from tdcfm.solvers.fbsde.policy import NeuralPolicy


def neural_drift(policy: NeuralPolicy, backward: bool) -> Drift:
    """The drift in one direction, at forward time."""
    problem = traceable_problem(policy.problem)
    traceable = _TraceablePolicy(problem, policy.net, policy.steps, policy.crowd)
    return lambda t, x: traceable.drift(t, x, backward)


class _TraceablePolicy(NeuralPolicy):
    def population(self, t: Any) -> Population | None:
        if self.crowd is None:
            return None
        instant = (t / self.problem.horizon * (len(self.crowd) - 1)).round().long()
        return Population(self.crowd[instant[None]][0])

    @cached_property
    def _groups(self) -> list[list[Obstacle]]:
        clock = self.problem.clock(self.steps)
        return [[traceable_obstacle(each, clock) for each in group] for group in super()._groups]

    @cached_property
    def _filters(self) -> tuple[SafetyFilter, SafetyFilter]:
        forward, backward = map(_traceable_filter, super()._filters)
        return forward, backward


def _traceable_filter(safety: SafetyFilter) -> SafetyFilter:
    traceable = TraceableFilter.of(safety)
    if isinstance(safety, BrakingFilter):  # a fast agent brakes far from the wall, so all are asked
        return replace(safety, obstacles=traceable.obstacles)
    return traceable
