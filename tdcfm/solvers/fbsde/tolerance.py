"""Whether an attempt's answer is good enough, and whether another one is worth making."""

from typing import NamedTuple

import torch

from tdcfm.measuring.structure import Structure
from tdcfm.measuring.trial import Gap, Trial, usual_paths
from tdcfm.measuring.verdict import crowd_limit
from tdcfm.solution import Solution
from tdcfm.support.processes import ProcessGroup

NATS, COST_SHARE = 0.1, 0.02  # the default tolerance is the larger
SAFE_MISS = 0.7
MOST_ATTEMPTS = 4
WORTHWHILE = 0.85  # an attempt that leaves more than this share of the gap is the last
# Steps of fixed variance must keep a margin from a wall that exact paths graze. At the best margin
# of m step noises that costs about m (m + 0.6) times what the touches do, and m is near 1.6.
WALL_FLOOR = 4.5


class Assessment(NamedTuple):
    """An attempt's gap, the part that no training could remove, the control's cost, and the final
    crowd's divergence as a share of that at which it would have missed the target.
    """

    gap: Gap
    floor: float
    cost: float
    miss: float

    @classmethod
    def of(cls, solution: Solution, target: Structure, processes: ProcessGroup) -> Assessment:
        """By a trial of half a report's size in each process, and their mean."""
        problem, seed = solution.problem, int(torch.randint(2**62, ()))
        starts = problem.draw(problem.constraints[0], usual_paths(solution) // 2)
        trial = Trial.run(solution, starts, target, seed)
        walls = [each for each in trial.statistics.contacts if each.obstacle in problem.walls]
        touches = sum(each.price * float(each.steps_inside.mean()) for each in walls)
        floor = WALL_FLOOR * touches + trial.gap.clock * (problem.steps is not None)
        miss = trial.crowd_gap.bulk / crowd_limit(problem.dim)
        figures = [*trial.gap, floor, trial.statistics.control_cost, miss]
        figures = processes.average(torch.tensor(figures, dtype=torch.float64)).tolist()
        return cls(Gap(*figures[:-3]), *figures[-3:])

    @classmethod
    def from_figures(cls, figures: dict[str, float]) -> Assessment:
        """Read a row of the history."""
        gap = Gap(*(figures[f"gap_{cause}"] for cause in Gap._fields))
        return cls(gap, figures["gap_floor"], figures["control_cost"], figures["gap_miss"])

    @property
    def rank(self) -> tuple[bool, float]:
        """Less is better: an answer that meets the target beats any that misses it."""
        return self.miss > 1, sum(self.gap)

    def figures(self) -> dict[str, float]:
        """As a row of the history."""
        causes = {f"gap_{cause}": nats for cause, nats in self.gap._asdict().items()}
        others = {"gap_floor": self.floor, "gap_miss": self.miss, "control_cost": self.cost}
        return {"gap": sum(self.gap), **causes, **others}


def is_enough(attempts: list[Assessment], tolerance: float | None) -> bool:
    """Whether to stop after these attempts."""
    last, allowed = attempts[-1], tolerance or max(NATS, COST_SHARE * attempts[-1].cost)
    if sum(last.gap) - last.floor <= allowed and last.miss <= SAFE_MISS:
        return True
    stalled = any(sum(last.gap) > WORTHWHILE * sum(earlier.gap) for earlier in attempts[:-1])
    return stalled or len(attempts) >= MOST_ATTEMPTS
