"""The gap of agents that are followed through every leg, where the legs depend on each other.

For the exact solution, a whole path's work W plus its terminal cost is a sum of one function for
each constraint, of just the coordinates that it gives. At a relaxed end that function is also
known: −weight × log(ρ / p).
"""

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.marginals import Relaxed, TerminalCost
from tdcfm.marginals.constraint import Constraint
from tdcfm.measuring.path_gap import PathEnd, divergence, path_gap
from tdcfm.measuring.solved import Solved
from tdcfm.measuring.structure import Structure
from tdcfm.measuring.trial import Gap, Trial


def follow(solution: Solved, n: int, seed: int) -> list[Trial]:
    """A trial of each leg by the same n agents, to be judged by the problem's own constraints."""
    first, trials = solution.legs[0].problem, list[Trial]()
    x = first.draw(first.constraints[0], n)
    for k, (leg, stated) in enumerate(
        zip(solution.legs, solution.problem.constraints[1:], strict=True)
    ):
        end = stated._replace(time=leg.problem.horizon)
        if isinstance(end.end, TerminalCost):
            structure = Structure.of_free_end()
        else:
            structure = Structure.of(leg.problem, end)
        trials.append(Trial.run(leg, x, structure, seed + k, end=end, underway=k > 0))
        x = trials[-1].x[-1]
    return trials


def whole_gap(trials: list[Trial]) -> Gap:
    """The gap of the whole journey. What a relaxed end is off by counts under the final crowd."""
    work = torch.stack([trial.work for trial in trials]).sum(0)
    hard, relaxed, prices, softness = [trials[0].first_end], [], [], 1.0
    for trial, following in zip(trials, [*trials[1:], None], strict=True):
        end, x = trial.end, trial.x[-1]
        if isinstance(end.end, TerminalCost):
            work = work + _paid(trial)
        elif isinstance(end.end, Relaxed):
            relaxed.append(_seen(trial, end))
            prices.append(_paid(trial))
            softness = max(softness, 1 + end.end.weight * _unexplained(trial))
        elif trial.structure.singular:  # its last steps are left out, which cuts the path in two
            hard += [trial.last_end, *([following.first_end] if following else [])]
        elif following and end.held == x.shape[1]:
            hard += [trial.last_end, following.first_end]
        else:
            hard.append(_seen(trial, end))
    paths, residual = path_gap(work, hard + relaxed)
    missed = sum(trial.final_crowd for trial in trials)
    if relaxed:
        # The crowd's price changes as it moves, so a fraction of the misfit would mend it.
        misfit = path_gap(sum(prices, work), hard)[1] - residual
        missed += max(divergence(residual + misfit / softness) - paths, 0.0)
    return Gap.of(trials, paths, missed)


def _seen(trial: Trial, end: Constraint) -> PathEnd:
    """The end of a leg, in the coordinates that its constraint gives."""
    whole, dim = trial.last_end, end.marginal.dim
    if dim == whole.x.shape[1]:
        return whole
    return PathEnd(whole.x[:, :dim], whole.known[:, -1:], torch.zeros_like)


def end_costs(trials: list[Trial]) -> float | None:
    """The mean of what agents pay at free and relaxed ends, if there are any."""
    paid = [float(_paid(trial).mean()) for trial in trials if not trial.end.is_hard]
    return sum(paid) if paid else None


def _paid(trial: Trial) -> Tensor:
    """At a free end (n,). A relaxed one's two densities are fitted alike."""
    end, x = trial.end, trial.x[-1]
    if not isinstance(end.end, Relaxed):
        return trial.solution.problem.end_cost(end, x, Population(x)).cpu()
    ratio = trial.own_density.log_prob(trial.ends) - trial.density.log_prob(trial.ends)
    return end.end.weight * ratio


def _unexplained(trial: Trial) -> float:
    """The share of the ends' variance that the leg's starts leave open."""
    starts, ends = (x - x.mean(0) for x in (trial.x[0].cpu().double(), trial.ends))
    left = ends - starts @ torch.linalg.lstsq(starts, ends, driver="gelsd").solution
    return float((left.var(0) / ends.var(0)).mean())
