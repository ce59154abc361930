"""One run of the neural solver: attempts made of rounds and stages, and the checkpoints between."""

import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from tdcfm.density.product import FULL_DIMS
from tdcfm.interpolants import BrownianBridge, Scene, TrajectoryOptimised
from tdcfm.measuring.path_statistics import RunawayPaths
from tdcfm.measuring.structure import DRAWS, Structure
from tdcfm.nets import Frame
from tdcfm.nets.knots import KnotMixture
from tdcfm.nets.potentials import MixtureBridge
from tdcfm.problem import Problem
from tdcfm.solution import Solution
from tdcfm.solvers.base import Progress, Run
from tdcfm.solvers.fbsde.budget import Budget, choose_steps, rows_to_pair
from tdcfm.solvers.fbsde.checkpoint import Checkpoint
from tdcfm.solvers.fbsde.ends import without_outliers
from tdcfm.solvers.fbsde.framing import are_intricate, context_of, fit_frame, fit_knots, likelier
from tdcfm.solvers.fbsde.learner import Diverged, Learner
from tdcfm.solvers.fbsde.lessons import Lesson, coupled_ends, guessed_lessons, policy_paths
from tdcfm.solvers.fbsde.mean_field import settled
from tdcfm.solvers.fbsde.mixture_bridge import STARTS, fit_bridge
from tdcfm.solvers.fbsde.tolerance import Assessment, is_enough
from tdcfm.support.processes import ProcessGroup
from tdcfm.support.randomness import seeded

if TYPE_CHECKING:
    from tdcfm.solvers.fbsde.solver import FBSDESolver

FRAME_PATHS = 2**15  # at most, to which the first guess is fitted in every process

Task = Callable[[], dict[str, float]]


class Training:
    """A series of tasks, each with its own seed, so that a resumed run repeats an unbroken one.

    An attempt begins with rounds, each of which bridges new pairs and warms up a new net on them.
    Half-stages follow, forward and backward in turn, and then a trial that measures the gap.
    `pairs` (2, n, d) are the ends of the solution's own paths, where those are already known.
    """

    learner: Learner

    def __init__(
        self, solver: FBSDESolver, problem: Problem, run: Run, pairs: Tensor | None = None
    ) -> None:
        self.solver, self.stated, self.run = solver, problem, run
        self.processes, self.started = ProcessGroup.current(), time.perf_counter()
        solver.interpolant.check(problem)
        self.checkpoint = Checkpoint(run, problem, solver, self.processes)
        self.problem = problem = without_outliers(problem)
        device = self.processes.place(solver.device)
        self.like = torch.zeros((), dtype=solver.dtype_for(problem), device=device)
        guessing = problem.is_free and problem.dim <= FULL_DIMS and solver.coupling is None
        guessing &= type(solver.interpolant) in (TrajectoryOptimised, BrownianBridge)
        with seeded(run.seed, "first guess"), torch.no_grad():
            draws = 2 * STARTS if guessing else DRAWS
            self.structures = tuple(
                Structure.of(problem, end, draws, device) for end in problem.constraints
            )
            steps = problem.steps or choose_steps(problem, *self.structures)
            self.bridge = self._fit_bridge(steps) if guessing else None
            self.pairs, self.knots = pairs if pairs is None else pairs.to(self.like), None
            if problem.is_gaussian and solver.coupling is None:
                self.knots = self._guess_from_pairs(Scene(problem, problem.clock(1), steps))
        # The first guess meets points in closed form, so they need no more work than one Gaussian.
        components = max(1 if each.density is None else each.components for each in self.structures)
        self.budget = Budget.first(solver, problem, steps, components, self._guessed)
        if pairs is not None and not self._guessed:
            self.budget = self.budget.given_pairs(solver)
        self.history: list[dict[str, float]] = []
        self.best: Learner | None = None

    @property
    def _guessed(self) -> bool:
        """Whether the first guess is a bridge, from which the right pairs can be drawn."""
        return bool(self.bridge or self.knots)

    def _fit_bridge(self, steps: int) -> MixtureBridge | None:
        return fit_bridge(
            self.problem, self.structures, self.problem.clock(steps), self.like.device
        )

    @cached_property
    def _costless(self) -> MixtureBridge | None:
        """The bridge that there would be with no F, if the ends are too intricate for a frame."""
        problem = self.problem
        driftless = problem.is_brownian and not problem.dynamics.has_drift
        if not (driftless and problem.dim <= FULL_DIMS and are_intricate(self.structures)):
            return None
        with seeded(self.run.seed, "costless"):
            return self._fit_bridge(self.budget.steps)

    def _guess_from_pairs(self, scene: Scene) -> KnotMixture:
        if self.pairs is None:
            self.pairs = coupled_ends(scene, None, rows_to_pair(self.problem), self.like)
        return fit_knots(scene, self.pairs)

    @torch.no_grad()
    def finish(self) -> Solution:
        """Do every task that is still to do."""
        diagnostics, saved = {}, self.checkpoint.read()
        try:
            self._work(saved)
        except Diverged, RunawayPaths:
            diagnostics = {} if self.best else {"diverged": 1.0}
        seconds = torch.tensor(
            [time.perf_counter() - self.started], dtype=torch.float64, device="cpu"
        )
        diagnostics["seconds"] = float(self.processes.follow(seconds))
        policy = replace((self.best or self.learner).policy, problem=self.stated)
        policy.net.requires_grad_(False)
        return Solution(self.stated, policy, policy.steps, "FBSDESolver", self.history, diagnostics)

    def _work(self, saved: dict[str, Any] | None) -> None:
        if saved:
            self.history, device = saved["history"], self.like.device
            with seeded(self.run.seed):
                restore = partial(
                    Learner.restored, self.solver, self.problem, self.processes, device
                )
                self.learner, self.best = (
                    restore(saved["learner"]),
                    saved["best"] and restore(saved["best"]),
                )
            self.budget = self._budget_begun()
        for number, (task, total) in enumerate(self._tasks()):
            if number == 0:
                self.run.callback(Progress(len(self.history), max(total, len(self.history))))
            if number == len(self.history):
                with seeded(self.run.seed, number, self.processes.rank):
                    self.history.append(task())
                self.checkpoint.write(self.history, self.learner, self.best)
                gaps = [{"gap": row["gap"]} for row in self.history if "gap" in row]
                latest = (gaps[-1] if gaps else {}) | self.history[-1]
                self.run.callback(Progress(number + 1, total, latest))

    def _budget_begun(self) -> Budget:
        """The first attempt's, as a checkpoint has it. Another release may choose other sizes."""
        if ended := [row["stage"] for row in self.history if "gap" in row]:
            return replace(self.budget, stages=int(ended[0]))
        return self.learner.budget if len(self.history) >= self.budget.rounds else self.budget

    def _tasks(self) -> Iterator[tuple[Task, int]]:
        """Each task, and how many there are up to the end of its attempt."""
        total, self.stage = 0, 0.0
        while True:
            budget = self.budget
            tasks: list[Task] = [partial(self._round, number) for number in range(budget.rounds)]
            tasks += [partial(self._half_stage, back) for back in (False, True) * budget.stages]
            tasks[-1] = partial(self._conclude, tasks[-1])
            total += len(tasks)
            for number, task in enumerate(tasks):
                self.stage += (number >= budget.rounds) / 2
                yield task, total
            attempts = self._attempts(total)
            if not attempts or is_enough(attempts, self.solver.tolerance):
                return
            content = self.knots and not self.solver.tolerance and attempts[-1].miss <= 1
            if content and self.history[total - 1]["trust"] < 0.5:
                return  # the net found little but noise to learn, and more of it would not help
            self.budget = budget.after(attempts[-1].gap, self.solver, self.problem)

    def _attempts(self, tasks: int | None = None) -> list[Assessment]:
        return [Assessment.from_figures(row) for row in self.history[:tasks] if "gap" in row]

    @property
    def _scene(self) -> Scene:
        return self.budget.scene(self.problem, self.processes)

    def _round(self, number: int) -> dict[str, float]:
        problem, scene, budget = self.problem, self._scene, self.budget
        if number < budget.rounds - 1:
            budget = replace(budget, pairs=budget.pairs // 2, warm_up=budget.warm_up // 2, stages=0)
        lessons, felt = self._lessons(number, self.processes.share(budget.pairs))
        paths, crowd = lessons[0].bridges.x[:, : self.processes.share(FRAME_PATHS)], None
        paths = self.processes.gather(paths, dim=1)
        if problem.uses_population:
            crowd = scene.crowd_sample(lessons[0].bridges.x)
        with seeded(self.run.seed, "net", len(self.history)):  # alike in every process
            clock = problem.clock(budget.steps)
            if self.bridge or not problem.is_brownian:
                guess = self.bridge or self.knots or fit_knots(scene, paths)
                frame = Frame.of_guess(guess, paths, clock, *context_of(problem))
            else:
                frame = fit_frame(problem, paths, budget.steps, self.structures, not self.best)
                frame = likelier(frame, self._costless, paths, clock) if self._costless else frame
            self.learner = Learner(self.solver, budget, scene, frame, crowd)
        self.learner.crowd_settled = felt
        return {"stage": self.stage, **self.learner.warm_up(lessons)}

    def _lessons(self, number: int, n: int) -> tuple[list[Lesson], bool]:
        """The round's bridges, and whether they have felt their own crowd."""
        scene, solver = self._scene, self.solver
        if self.bridge:
            return guessed_lessons(scene, solver.interpolant, self.bridge, n, self.like), False
        if self.pairs is not None and (self.knots or not self.history):
            rows = torch.randperm(max(n, self.pairs.shape[1]))[:n] % self.pairs.shape[1]
            paths = self.pairs[:, rows]
        elif not self.history:
            paths = coupled_ends(scene, solver.coupling, n, self.like)
        else:
            self.learner.forget()
            # Within an attempt's own rounds, the policy is too rough to be worth reweighting.
            policy = (self.learner if number or not self.best else self.best).policy
            # Its paths are only needed on the clock of training.
            own = replace(policy, steps=scene.clock.steps) if number else policy
            solution = Solution(self.problem, own, own.steps, "FBSDESolver")
            paths = policy_paths(scene, solution, n, None if number else self.structures)
        bridges, felt = settled(scene, solver.interpolant.relax(scene, paths))
        return [Lesson(bridges)], felt

    def _half_stage(self, backward: bool) -> dict[str, float]:
        sound = deepcopy(self.learner.policy.net.state_dict())
        try:
            return {"stage": self.stage, **self.learner.half_stage(backward)}
        except Diverged:
            self.learner.policy.net.load_state_dict(sound)
            raise

    def _conclude(self, last_task: Task) -> dict[str, float]:
        """Finish an attempt, measure it if another may follow, and keep the best answer."""
        figures, learner = last_task(), self.learner
        if self._guessed:
            lessons = self._lessons(0, self.processes.share(self.budget.pairs // 2))[0]
            figures["trust"] = learner.temper(lessons)
        learner.forget()
        large = self.budget.is_large(self.problem) and not self.best
        if self.solver.has_fixed_work or (large and self.solver.tolerance is None):
            return figures
        solution = Solution(self.problem, learner.policy, self.budget.steps, "FBSDESolver")
        assessment = Assessment.of(solution, self.structures[-1], self.processes)
        if all(assessment.rank < earlier.rank for earlier in self._attempts()):
            self.best = learner
        return figures | assessment.figures()
