"""One run of the neural solver: its rounds and stages, and the checkpoints between them."""

import time
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from tdcfm import storage
from tdcfm.interpolants import Bridges, Scene
from tdcfm.interpolants.base import CROWD_PARTICLES
from tdcfm.nets import Frame
from tdcfm.problem import Problem
from tdcfm.solution import Solution
from tdcfm.solvers.base import Progress, Run
from tdcfm.solvers.fbsde.budget import Budget
from tdcfm.solvers.fbsde.crowding import unsettled
from tdcfm.solvers.fbsde.ends import draw_evenly, repaired
from tdcfm.solvers.fbsde.first_guess import fit_frame
from tdcfm.solvers.fbsde.learner import Diverged, Learner
from tdcfm.support.processes import ProcessGroup
from tdcfm.support.randomness import seeded

if TYPE_CHECKING:
    from tdcfm.solvers.fbsde.solver import FBSDESolver


class Training:
    """The work is a list of tasks. Each has its own seed, so a resumed run repeats an unbroken one.

    The first tasks are rounds, each of which bridges new pairs and warms up a new net on them.
    The rest are the half-stages, forward and backward in turn.
    """

    learner: Learner

    def __init__(self, solver: "FBSDESolver", problem: Problem, run: Run) -> None:
        self.solver, self.problem, self.run, self.processes = (
            solver,
            problem,
            run,
            ProcessGroup.current(),
        )
        solver.interpolant.check(problem)
        dtype = getattr(torch, solver.dtype) if solver.dtype else problem.dtype
        self.like = torch.zeros((), dtype=dtype, device=self.processes.place(solver.device))
        with seeded(run.seed, "budget"):
            self.budget = budget = Budget.of(solver, problem)
        self.scene = Scene(
            problem, problem.clock(budget.training_steps), budget.steps, None, self.processes
        )
        self.history: list[dict[str, float]] = []
        self.identity = run.checkpoint and storage.fingerprint(
            (problem, solver, run.seed, self.processes.size)
        )

    @torch.no_grad()
    def finish(self) -> Solution:
        """Do every task that is still to do."""
        started, tasks = time.perf_counter(), self.budget.rounds + 2 * self.solver.stages
        self._resume()
        self.run.callback(Progress(len(self.history), tasks))
        diagnostics = self._work(tasks)
        seconds = torch.tensor([time.perf_counter() - started], dtype=torch.float64, device="cpu")
        diagnostics["seconds"] = float(self.processes.follow(seconds))
        policy = self.learner.policy
        policy.net.requires_grad_(False)
        return Solution(
            self.problem, policy, policy.steps, "FBSDESolver", self.history, diagnostics
        )

    def _work(self, tasks: int) -> dict[str, float]:
        rounds, sound = self.budget.rounds, None
        try:
            for task in range(len(self.history), tasks):
                with seeded(self.run.seed, task, self.processes.rank):
                    if task < rounds:
                        figures = self._round(task)
                    else:
                        sound = deepcopy(self.learner.policy.net.state_dict())
                        figures = self.learner.half_stage(backward=(task - rounds) % 2 == 1)
                self.history.append({"stage": max(task + 1 - rounds, 0) / 2, **figures})
                self._save()
                self.run.callback(Progress(task + 1, tasks, self.history[-1]))
            if not self.problem.uses_population:
                return {}
            with seeded(self.run.seed, "crowd", self.processes.rank):
                n = self.processes.share(min(self.budget.pairs, CROWD_PARTICLES))
                paths, _ = self.learner.simulate(False, n)
                return unsettled(self.learner.policy, self.scene.crowd_sample(paths))
        except Diverged:
            if sound is not None:
                self.learner.policy.net.load_state_dict(sound)
            return {"diverged": 1.0}

    def _round(self, number: int) -> dict[str, float]:
        bridges = self._bridges(number)
        crowd = None
        if bridges.crowds is not None:
            crowd = torch.stack([each.particles for each in bridges.crowds])
        elif self.problem.uses_population:
            crowd = self.scene.crowd_sample(bridges.x)
        paths, problem = self.processes.gather(bridges.x, dim=1), self.problem
        with seeded(self.run.seed, "net", number):  # alike in every process
            self._begin(number, fit_frame(problem, paths, self.budget.steps), crowd)
        return self.learner.warm_up(bridges)

    def _begin(self, number: int, frame: Frame, crowd: Tensor | None) -> None:
        budget = self.budget
        if number < budget.rounds - 1:
            budget = replace(budget, warm_up=budget.warm_up // 2, updates=0)
        matching = any("bridges" in loss.uses for _, loss in self.solver.loss.terms())
        total = matching * budget.warm_up + 2 * self.solver.stages * budget.updates
        self.learner = Learner(self.solver, budget, self.scene, frame, crowd, total)

    def _bridges(self, number: int) -> Bridges:
        """Between the coupling's pairs at first, then between those of the last round's policy."""
        problem, solver, n = self.problem, self.solver, self.budget.pairs
        n = self.processes.share(n if number == self.budget.rounds - 1 else n // 2)
        if number == 0:
            x0 = draw_evenly(problem, problem.source, n, self.like)
            x1 = draw_evenly(problem, problem.target, n, self.like)
            x0, x1 = solver.coupling.pair(x0, x1, sum(self.scene.clock.variance))
            return solver.interpolant.connect(self.scene, x0, x1)
        self.learner.bridges.clear()
        halves = []
        for backward in (False, True):
            paths, _ = self.learner.simulate(backward, n // 2)
            paths = repaired(problem, problem.source if backward else problem.target, paths)
            halves.append(self.learner.side(backward).ordered(paths))
        paths = torch.stack(halves, 2).flatten(1, 2)
        halves.clear()
        return solver.interpolant.reconnect(self.scene, paths)

    def _save(self) -> None:
        if self.run.checkpoint is None:
            return
        policy = self.learner.policy
        state: dict[str, Any] = {"identity": self.identity, "history": self.history}
        state |= {"frame": policy.net.frame, "crowd": policy.crowd, "learner": self.learner.state()}
        if self.processes.leads:
            storage.write(self.run.checkpoint, state, "checkpoint")

    def _resume(self) -> None:
        file = self.run.checkpoint
        state: Any = storage.read(file, "checkpoint") if file and file.exists() else None
        if (
            self.processes.gather(torch.tensor([len(state["history"]) if state else 0]))
            .diff()
            .any()
        ):
            raise ValueError(
                f"the processes see different files at {file}; put it on a shared disk"
            )
        if state is None:
            return
        if state["identity"] != self.identity:
            raise ValueError(
                f"{file} is the checkpoint of another problem, or of other settings, seed or "
                "number of processes; repeat that run's arguments, or name another file"
            )
        self.history, device = state["history"], self.like.device
        crowd = None if state["crowd"] is None else state["crowd"].to(device)
        with seeded(self.run.seed):
            self._begin(len(self.history) - 1, state["frame"].to(device), crowd)
        self.learner.restore(state["learner"])
