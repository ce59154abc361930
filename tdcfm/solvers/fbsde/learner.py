"""A net in training, with its optimiser and replay buffers: Algorithm 1's inner loops."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from tdcfm.interpolants import Bridges, Scene
from tdcfm.nets import Frame, ValueNet
from tdcfm.solvers.fbsde.budget import Budget
from tdcfm.solvers.fbsde.ends import draw_evenly
from tdcfm.solvers.fbsde.experience import Side
from tdcfm.solvers.fbsde.optimiser import Soap
from tdcfm.solvers.fbsde.policy import NeuralPolicy
from tdcfm.solvers.fbsde.replay import Draw, Record, draws
from tdcfm.solvers.fbsde.stragglers import LESSON_WEIGHT, off_schedule

if TYPE_CHECKING:
    from tdcfm.solvers.fbsde.solver import FBSDESolver

RAMP = 20  # updates over which the learning rate rises; it then falls to zero
POINTS_PER_STEP = 12  # in a batch: beside the bridges' quiet targets, noisy steps deserve less time


class Diverged(ArithmeticError):
    """Training has produced numbers that are not finite."""


class Learner:
    """`total` is the number of updates that it will make. `crowd` is (instants, n, d) or None."""

    def __init__(
        self,
        solver: "FBSDESolver",
        budget: Budget,
        scene: Scene,
        frame: Frame,
        crowd: Tensor | None,
        total: int,
    ) -> None:
        self.solver, self.budget, self.scene, self.total = solver, budget, scene, total
        net = solver.net(frame)
        if not isinstance(net, ValueNet):
            raise ValueError(f"net must build a ValueNet from a Frame, not a {type(net).__name__}")
        self.policy = NeuralPolicy(scene.problem, net.to(frame.center), budget.steps, crowd)
        self.optimiser = Soap(net.parameters(), scene.processes, rotate=solver.optimiser == "soap")
        self.uses = {part for _, loss in solver.loss.terms() for part in loss.uses}
        self.crowd_settled = False
        self.bridges: list[Record] = []
        self.replay: list[list[Record]] = [[], []]  # of each direction's steps

    def side(self, backward: bool) -> Side:
        """The policy as seen from one end."""
        return Side(self.policy, self.scene.clock, backward, self.solver.divergence)

    def warm_up(self, bridges: Bridges) -> dict[str, float]:
        """Flow matching on bridges between the true ends, which teach both directions."""
        self.crowd_settled = bridges.crowds is not None
        if "bridges" not in self.uses:
            return {}
        self.bridges.append(self.side(False).matches(bridges, teach_both=True))
        if self.scene.problem.walls and (lesson := off_schedule(bridges)):
            self.bridges.append(self.side(False).matches(lesson, True, LESSON_WEIGHT))
        return self._learn(self.side(False), self.budget.warm_up, bridges=self._matches())

    def half_stage(self, backward: bool) -> dict[str, float]:
        """Run one direction's policy, and train the other on what it did."""
        solver, side, processes = self.solver, self.side(backward), self.scene.processes
        paths, drifts = self.simulate(backward, processes.share(self.budget.paths))
        if self.policy.crowd is not None and not self.crowd_settled:
            self._follow(side.ordered(paths))
            side = self.side(backward)
        sources = {}
        if "bridges" in self.uses:
            scene = replace(self.scene, crowds=self.policy.crowds)
            bridges = solver.interpolant.reconnect(scene, side.ordered(paths))
            self.bridges.append(side.matches(bridges, teach_both=False))
            if (
                self.optimiser.count
                >= self.budget.warm_up + 2 * solver.memory * self.budget.updates
            ):
                del self.bridges[: -2 * solver.memory]
            sources["bridges"] = self._matches()
        replay = self.replay[backward]
        replay[:] = [*replay, side.transitions(paths, drifts)][-solver.memory :]
        matching = "bridges" in self.uses and self.budget.warm_up
        size = processes.share(solver.batch // (POINTS_PER_STEP if matching else 1))
        for name, records in (("on_policy", replay[-1:]), ("replay", replay)):
            if name in self.uses:
                sources[name] = draws(records, size, steps=True, raw=solver.divergence is not None)
        return self._learn(side, self.budget.updates, **sources)

    def simulate(self, backward: bool, n: int) -> tuple[Tensor, Tensor]:
        """n fresh paths of one direction's policy, and their drifts, on that direction's clock."""
        problem, like = self.scene.problem, self.policy.net.frame.center
        starts = draw_evenly(problem, problem.target if backward else problem.source, n, like)
        paths, drifts = self.side(backward).simulate(starts)
        self._check(paths[-1].square().sum())
        return paths, drifts

    def state(self) -> dict[str, Any]:
        """Everything that changes, with every process's paths."""

        def saved(records: list[Record]) -> list[dict[str, Tensor]]:
            gather = self.scene.processes.gather
            return [{k: gather(v[None]) for k, v in record.saved.items()} for record in records]

        return {
            "weights": dict(self.policy.net.state_dict()),
            "optimiser": self.optimiser.state(),
            "crowd_settled": self.crowd_settled,
            "records": [saved(records) for records in (self.bridges, *self.replay)],
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Carry on from a saved `state`."""
        net, rank = self.policy.net, self.scene.processes.rank
        net.load_state_dict(state["weights"])
        self.optimiser.restore(state["optimiser"])
        self.crowd_settled = state["crowd_settled"]
        self.bridges, *self.replay = (
            [
                Record(net, **{k: v[rank].to(self.policy.device) for k, v in r.items()})
                for r in saved
            ]
            for saved in state["records"]
        )

    def _matches(self) -> Iterator[Draw]:
        return draws(self.bridges, self.scene.processes.share(self.solver.batch))

    def _follow(self, paths: Tensor) -> None:
        """Let the policy's paths take the place of the oldest part of the crowd."""
        crowd: Any = self.policy.crowd
        fresh = self.scene.crowd_sample(paths)[:, : crowd.shape[1] // 2]
        self.policy = replace(self.policy, crowd=torch.cat([fresh, crowd], 1)[:, : crowd.shape[1]])

    @torch.enable_grad()
    def _learn(self, side: Side, updates: int, **sources: Iterator[Draw]) -> dict[str, float]:
        """Update on every loss whose data are among `sources`, and give each one's mean."""
        terms = [
            (w, loss) for w, loss in self.solver.loss.terms() if set(loss.uses) <= set(sources)
        ]
        if not terms or not updates:
            return {}
        like = self.policy.net.frame.center
        weights, sums = like.new_tensor([weight for weight, _ in terms]), like.new_zeros(len(terms))
        for _ in range(updates):
            batch = side.batch({name: next(source) for name, source in sources.items()})
            values = torch.stack([loss(batch) for _, loss in terms])
            done = self.optimiser.count
            rate = self.solver.learning_rate * min((done + 1) / RAMP, 1 - done / self.total)
            self.optimiser.step(weights @ values, rate)
            sums += values.detach()
        self._check(sums.sum() + sum(p.detach().sum() for p in self.policy.net.parameters()))
        means = (self.scene.processes.average(sums) / updates).tolist()
        return {type(loss).__name__: mean for (_, loss), mean in zip(terms, means, strict=True)}

    def _check(self, number: Tensor) -> None:
        if not self.scene.processes.average(number.reshape(1)).isfinite():
            raise Diverged
