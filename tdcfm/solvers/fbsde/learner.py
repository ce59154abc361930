"""A net in training, with its optimiser and replay buffers: Algorithm 1's inner loops."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from tdcfm.interpolants import Scene
from tdcfm.losses.base import scalar_of
from tdcfm.nets import Frame, GuidedNet, ValueNet
from tdcfm.nets.guided import usual_width
from tdcfm.problem import Problem
from tdcfm.solvers.fbsde.budget import Budget
from tdcfm.solvers.fbsde.ends import draw_evenly
from tdcfm.solvers.fbsde.experience import RECORD_NUMBERS, Side
from tdcfm.solvers.fbsde.lessons import Lesson
from tdcfm.solvers.fbsde.mean_field import followed
from tdcfm.solvers.fbsde.optimiser import Soap
from tdcfm.solvers.fbsde.policy import NeuralPolicy
from tdcfm.solvers.fbsde.replay import Record, Rows, draws
from tdcfm.solvers.fbsde.stragglers import LESSON_WEIGHT, off_schedule
from tdcfm.support.devices import at_once
from tdcfm.support.processes import ProcessGroup

if TYPE_CHECKING:
    from tdcfm.solvers.fbsde.solver import FBSDESolver

RAMP = 20  # updates over which the learning rate rises; it then falls to zero
POINTS_PER_STEP = 12  # in a batch: beside the bridges' quiet targets, noisy steps deserve less time


class Diverged(ArithmeticError):
    """Training has produced numbers that are not finite."""


class Learner:
    """It will make the budget's `warm_up` and `stages`. `crowd` is (instants, n, d) or None."""

    def __init__(
        self,
        solver: FBSDESolver,
        budget: Budget,
        scene: Scene,
        frame: Frame,
        crowd: Tensor | None,
    ) -> None:
        self.solver, self.budget, self.scene = solver, budget, scene
        if solver.net is GuidedNet:
            net: ValueNet = GuidedNet(frame, round(usual_width(frame) * budget.widening / 16) * 16)
        elif not isinstance(net := solver.net(frame), ValueNet):
            raise ValueError(f"net must build a ValueNet from a Frame, not a {type(net).__name__}")
        self.policy = NeuralPolicy(scene.problem, net.to(frame.center), budget.steps, crowd)
        self.optimiser = Soap(net.parameters(), scene.processes, rotate=solver.optimiser == "soap")
        self.uses = {part for _, loss in solver.loss.terms() for part in loss.uses}
        self.total = ("bridges" in self.uses) * budget.warm_up + 2 * budget.stages * budget.updates
        self.crowd_settled = False
        self.bridges: list[Record] = []
        self.replay: list[list[Record]] = [[], []]  # of each direction's steps

    def side(self, backward: bool) -> Side:
        """The policy as seen from one end."""
        numbers = self.scene.processes.share(RECORD_NUMBERS)
        return Side(self.policy, self.scene.clock, backward, self.solver.divergence, numbers)

    def warm_up(self, lessons: list[Lesson]) -> dict[str, float]:
        """Flow matching alone."""
        if "bridges" not in self.uses:
            return {}
        for bridges, from_backward in lessons:
            side = self.side(bool(from_backward))
            self.bridges.append(side.matches(bridges, teach_both=from_backward is None))
            if (late := off_schedule(self.scene.problem, bridges)) is not None:
                self.bridges.append(side.matches(late, True, LESSON_WEIGHT))
        return self._learn(self.side(False), self.budget.warm_up, bridges=self._matches())

    @torch.no_grad()
    def temper(self, lessons: list[Lesson]) -> float:
        """Scale each direction's correction by its least-squares gain on bridges that it never saw.

        Beside a first guess that is nearly exact, most of what a net learns is noise. Gives the
        mean gain.
        """
        net, sums = self.policy.net, self.policy.net.frame.center.new_zeros(2, 2)
        if not isinstance(net, GuidedNet):
            return 1.0
        for bridges, from_backward in lessons:
            record = self.side(bool(from_backward)).matches(bridges, from_backward is None)
            for rows in map(record.named, record.table.split(at_once(8192, record.table))):
                controls = []
                for trust in (0, 1):
                    net.trust.fill_(trust)
                    controls.append(net.fields(rows["inputs"]).control)
                change, miss = controls[1] - controls[0], rows["target"] - controls[0]
                weighted = change * rows["weight"][..., None]
                sums += torch.stack([weighted * miss, weighted * change]).sum((1, 3))
        gain, size = self.scene.processes.average(sums)
        net.trust.copy_((gain / size).nan_to_num(0).clamp(0, 1))
        return float(net.trust.mean())

    def half_stage(self, backward: bool) -> dict[str, float]:
        """Run one direction's policy, and train the other on what it did."""
        solver, side, processes = self.solver, self.side(backward), self.scene.processes
        paths, drifts = self.simulate(backward, processes.share(self.budget.paths))
        if self.policy.crowd is not None and not self.crowd_settled:
            crowd = followed(self.scene, self.policy.crowd, side.ordered(paths))
            self.policy = replace(self.policy, crowd=crowd)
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
                sources[name] = draws(
                    records, size, steps=True, context=solver.divergence is not None
                )
        return self._learn(side, self.budget.updates, **sources)

    def simulate(self, backward: bool, n: int) -> tuple[Tensor, Tensor]:
        """n fresh paths of one direction's policy, and their drifts, on that direction's clock."""
        problem, like = self.scene.problem, self.policy.net.frame.center
        starts = draw_evenly(problem, problem.constraints[-backward], n, like)
        paths, drifts = self.side(backward).simulate(starts)
        self._check(paths[-1].square().sum())
        return paths, drifts

    def state(self) -> dict[str, Any]:
        """Everything that changes, with every process's paths."""

        def saved(records: list[Record]) -> list[dict[str, Tensor]]:
            gather = self.scene.processes.gather
            return [
                {k: gather(v[None]) for k, v in record.arguments().items()} for record in records
            ]

        return {
            "budget": asdict(self.budget),
            "frame": self.policy.net.frame,
            "crowd": self.policy.crowd,
            "weights": dict(self.policy.net.state_dict()),
            "optimiser": self.optimiser.state(),
            "crowd_settled": self.crowd_settled,
            "records": [saved(records) for records in (self.bridges, *self.replay)],
        }

    @classmethod
    def restored(
        cls,
        solver: FBSDESolver,
        problem: Problem,
        processes: ProcessGroup,
        device: torch.device,
        state: dict[str, Any],
    ) -> Learner:
        """A learner that carries on from a saved `state`."""
        budget, frame, crowd = Budget(**state["budget"]), state["frame"].to(device), state["crowd"]
        crowd = None if crowd is None else crowd.to(device)
        learner = cls(solver, budget, budget.scene(problem, processes), frame, crowd)
        net, rank = learner.policy.net, processes.rank
        net.load_state_dict(state["weights"])
        learner.optimiser.restore(state["optimiser"])
        learner.crowd_settled = state["crowd_settled"]
        learner.bridges, *learner.replay = (
            [Record(net, **{k: v[rank].to(device) for k, v in record.items()}) for record in saved]
            for saved in state["records"]
        )
        return learner

    def forget(self) -> None:
        """Free the replay buffers, once there is no more to learn from them."""
        self.bridges, self.replay = [], [[], []]

    def _matches(self) -> Iterator[Rows]:
        return draws(self.bridges, self.scene.processes.share(self.solver.batch))

    @torch.enable_grad()
    def _learn(self, side: Side, updates: int, **sources: Iterator[Rows]) -> dict[str, float]:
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
            values = torch.stack([scalar_of(loss, batch) for _, loss in terms])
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
