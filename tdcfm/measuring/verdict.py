"""The reasons, if any, for which a trial shows that a solution does not solve its problem."""

import math
from collections.abc import Iterator

from torch import Tensor

from tdcfm.measuring import arrival
from tdcfm.measuring.arrival import clearly_above
from tdcfm.measuring.path_statistics import MOST_PARTS, PathContacts
from tdcfm.measuring.trial import Gap, Trial

LEAST_NATS, COST_SHARE = 1.0, 0.1  # no solution further than both of these from exact may pass
CAUTION = 2 / 3  # of that limit, since the gap has been seen to read as low as that
CROWD_NATS, CROWD_NATS_PER_AXIS = 0.25, 0.03  # the latter is the KL of an axis that is 18% too wide
SETTLED_NATS, SETTLED_SHARE = 0.5, 0.02  # of the mean-field residual, or of the cost if more
KEEP_OUT_TOUCHES = 0.001  # share of noisy paths that may touch a wall with no weight
MOST_BREACHES = 0.02  # share that may go deep into, or through, a wall with a weight
MOST_GRAZES, GRAZING_NATS = 0.15, 2.0  # share that may touch such a wall, unless it costs less
RAISED_NOISE = 1.05  # times sigma
LANDING = 0.1  # of the points' spacing

MORE_WORK = {
    "FBSDESolver": "give FBSDESolver a lower tolerance and no fixed sizes, or raise sigma",
    "GridSolver": "give GridSolver a smaller spacing or tolerance",
}
MORE_STEPS = "leave the problem's steps out or raise them, or lower sigma"


def crowd_limit(dim: int) -> float:
    """The KL divergence of a final crowd from its target at which it has missed, in nats."""
    return CROWD_NATS + CROWD_NATS_PER_AXIS * dim


def scale_of(trials: list[Trial]) -> float:
    """The cost by which errors are weighed. A constant in F may not widen the limits much."""
    control = sum(trial.statistics.control_cost for trial in trials)
    return min(abs(control + sum(trial.statistics.running_cost for trial in trials)), 2 * control)


class Verdict:
    """Judges a noisy trial, with the `flow` of noise-free agents and the points where they end."""

    def __init__(self, trial: Trial, flow: PathContacts, flow_ends: Tensor | None) -> None:
        self.trial, self.flow, self.flow_ends = trial, flow, flow_ends
        self.cost = scale_of([trial])
        self.more_work = MORE_WORK.get(trial.solution.solver, "let the solver work for longer")
        self.arrived, self._misses = self._arrival()

    def faults(self) -> list[str]:
        """A sentence for each, which names its cause and what to do."""
        ending = [*self._clock(), *self._final_crowd()]
        return [*ending, *self._walls(), *self._mean_field()]

    def _arrival(self) -> tuple[float | None, list[str]]:
        trial = self.trial
        if not trial.end.is_hard:
            return None, []
        if (goals := trial.end.atoms) is None:
            grain = min(trial.structure.finest / 3, trial.step_noise)
            crowd, target = trial.compared.numpy(), trial.reference.numpy()
            return arrival.compare(crowd, target, grain, trial.seed)
        noise = (math.sqrt(trial.ends.shape[1]) + 3) * trial.step_noise
        arrived, misses = arrival.compare_with_goals(trial.ends, goals, noise)
        if misses or self.flow_ends is None:
            return arrived, misses
        spacing = goals.spacing if len(goals.shares) > 1 else noise
        misses = arrival.compare_with_goals(
            self.flow_ends[:, : trial.ends.shape[1]], goals, LANDING * spacing
        )[1]
        return arrived, [f"without noise, {miss}" for miss in misses]

    def _clock(self) -> Iterator[str]:
        trial, solution = self.trial, self.trial.solution
        # Around a singular target the last step's noise is all there is, and must be small.
        allowed = trial.structure.typical / (2 if trial.structure.singular else 1)
        if trial.end.is_hard and trial.step_noise > 1.05 * allowed:
            needed = solution.clock.steps * (2 * trial.step_noise / trial.structure.typical) ** 2
            yield (
                f"the clock: one step's noise, {trial.step_noise:.2g}, hides the target's "
                f"structure, {trial.structure.typical:.2g} across; take about {needed:,.0f} steps, "
                "lower sigma, or widen the target (tdcfm.samples takes a bandwidth)"
            )
        if solution.problem.steps_for_motion > MOST_PARTS * solution.clock.steps:
            needed = solution.problem.steps_for_motion
            yield f"the clock: it cannot follow an obstacle's motion; take {needed:,} steps"
        if (factor := solution.diagnostics.get("noise_factor", 1.0)) > RAISED_NOISE:
            yield (
                f"the clock: the mesh was solved for {factor:.3g} times sigma, the least that "
                "it resolves; raise sigma or the steps, or give GridSolver a smaller spacing"
            )

    def _final_crowd(self) -> Iterator[str]:
        if not self.trial.end.is_hard:
            return
        nats, dim = self.trial.crowd_gap.bulk, self.trial.ends.shape[1]
        misses = self._misses
        if not misses and not nats <= crowd_limit(dim):
            misses = [f"its fine structure is {nats:.2g} nats from the target's"]
        for miss in misses:
            yield f"the final crowd: it missed the target, as {miss}; {self.more_work}"

    def _walls(self) -> Iterator[str]:
        for contacts, quiet in zip(self.trial.statistics.contacts, self.flow.contacts, strict=True):
            n, faults = len(contacts.touched), []
            touched, breached = int(contacts.touched.sum()) / n, int(contacts.breached.sum()) / n
            if contacts.obstacle.weight is None:
                if clearly_above(touched, KEEP_OUT_TOUCHES, n):
                    faults.append(f"{touched:.2%} touch a wall that they must keep out of")
                if share := float(quiet.touched.double().mean()):
                    faults.append(f"without noise, {share:.2%} touch a wall to keep out of")
            elif clearly_above(breached, MOST_BREACHES, n):
                faults.append(f"{breached:.1%} go deep into a wall or through it")
            elif clearly_above(touched, MOST_GRAZES, n) and contacts.cost > GRAZING_NATS:
                faults.append(f"{touched:.1%} touch a wall, which costs {contacts.cost:.3g} nats")
            yield from (f"the paths: {fault}; {MORE_STEPS}" for fault in faults)

    def _mean_field(self) -> Iterator[str]:
        residual = self.trial.mean_field_residual
        allowed = max(SETTLED_NATS, SETTLED_SHARE * self.cost)
        if residual is not None and not residual <= allowed:
            yield (
                f"the mean field: it has not settled, by {residual:.3g} nats where {allowed:.2g} "
                f"would do; {self.more_work}"
            )

    def of_gap(self, gap: Gap, cost: float, faults: list[str]) -> Iterator[str]:
        """One more, if the gap is too large beside the cost and no fault names its cause."""
        allowed = CAUTION * max(LEAST_NATS, COST_SHARE * cost)
        named = {fault.partition(":")[0] for fault in faults}
        causes = (
            ("the paths", "dearer than they need be", self.more_work),
            ("the final crowd", "not the target", self.more_work),
            ("the clock", "too coarse", MORE_STEPS),
            ("the mean field", "not settled", self.more_work),
        )
        nats, (cause, fault, cure) = max(zip(gap, causes, strict=True))
        if not sum(gap) <= allowed and cause not in named:
            yield (
                f"{cause}: {fault}, which makes {nats:.3g} of the {sum(gap):.3g} nats from "
                f"exact, where {allowed:.2g} would do; {cure}"
            )
