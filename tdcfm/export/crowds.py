"""Crowds over time, for a tracer."""

from dataclasses import dataclass
from typing import Any

import torch

from tdcfm.density.population import Population
from tdcfm.density.timeline import Timeline
from tdcfm.problem import Problem


@dataclass(frozen=True, eq=False)
class TraceableTimeline(Timeline):
    """The same crowd, which takes the time as a tensor with no axes."""

    def at(self, t: Any) -> Population:
        return Population(self.particles[torch.bucketize(t.cpu()[None], self._between)][0])


def traceable_problem(problem: Problem) -> Problem:
    """The same problem, with such crowds for the other groups."""
    if not problem.others:
        return problem
    others = {
        name: crowd and TraceableTimeline(crowd.times, crowd.particles)
        for name, crowd in problem.others.items()
    }
    return problem.changed(others=others)
