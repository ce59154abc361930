"""The action of paths whose noise is a matrix, measured from a linear-Gaussian reference."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tdcfm.geometry.shape import length
from tdcfm.interactions.braking import BrakingFilter
from tdcfm.interpolants.action import FARTHEST, Action
from tdcfm.interpolants.base import Scene
from tdcfm.interpolants.blocks import Blocks, LinearBlocks
from tdcfm.sde.reference import LinearReference, inverse

ROUGH_SPAN = 4  # steps over which a target looks ahead, under a cost that may jump
RESOLVED_STEPS = 100  # the finest clock from whose noise bridges take their margin
CLEAR = 3.0  # deviations of the noise by which a look ahead must stay off the obstacles


class LinearAction(Action):
    """Steps are the reference's exact transitions, and Girsanov's term weighs the rest of f."""

    def __init__(self, scene: Scene, instants: Sequence[int], like: Tensor) -> None:
        self.reference, self.ticks = scene.reference, torch.tensor(instants)
        super().__init__(scene, instants, like)
        problem, early, late = scene.problem, self.ticks[:-1], self.ticks[1:]
        step = self.reference.between(early, late)
        self._step, self._precision = step.to(like), inverse(step.covariance).to(like)
        self._response = self.reference.response(early, late).to(like)
        self.reach = FARTHEST * float(self.reference.whole().covariance.max()) ** 0.5
        # With momentum, a step's noise is far less than a net's error, and braking is dear.
        driven = len(self.reference.mixing.T) == problem.dim
        steps = scene.steps if driven else min(scene.steps, RESOLVED_STEPS)
        noise = BrakingFilter.wall_noise(problem, problem.clock(steps))
        self.step_noise = torch.full_like(self.step_noise, noise)
        self._blocks: dict[tuple[int, ...], Blocks] = {}

    @property
    def has_drift(self) -> bool:
        return not self.reference.drift.exact

    def blocks(self, pins: list[int]) -> Blocks:
        if (key := tuple(pins)) not in self._blocks:
            self._blocks[key] = LinearBlocks(pins, self.elapsed, self.reference, self.ticks)
        return self._blocks[key]

    def innovation(self, starts: Tensor, ends: Tensor) -> Tensor:
        return self._step.innovation(starts, ends)

    def weighed(self, vectors: Tensor) -> Tensor:
        return self._precision @ vectors

    def carried(self, starts: Tensor) -> Tensor:
        return self._response @ (self.drift(starts) - _affine(self.reference, starts))

    def targets(self, x: Tensor, slope: Tensor | None) -> tuple[Tensor, Tensor]:
        distances = [each.distance(self.times, x.mT).abs() for each in self.problem.obstacles]
        distance = torch.stack(distances).amin(0) if distances else None
        flipped = [None if part is None else part.flip(0) for part in (slope, distance)]
        back = self._target(self.reference.reversed(), x.flip(0), *flipped)
        return self._target(self.reference, x, slope, distance), back.flip(0)

    def _target(
        self, reference: LinearReference, x: Tensor, slope: Tensor | None, distance: Tensor | None
    ) -> Tensor:
        """f + sigma² M M' p, where the costate p = Φ' Q⁻¹ (X_later − Φ X) of the bridge to a later
        instant is corrected by the action's gradient on the way (Stein's identity).

        A longer look ahead is quieter, and holds for as long as no obstacle is met.
        """
        steps, seen = len(x) - 1, self.problem.positions
        now, drift = torch.arange(steps), _affine(reference, x)
        step = reference.between(now, now + 1)
        own = inverse(step.covariance).to(x) @ step.to(x).innovation(x[:-1], x[1:])
        longest = steps if self.smooth or not self.has_fields else ROUGH_SPAN
        spans = [longest] if distance is None else [2**k for k in range(1, longest.bit_length())]
        looks = []
        for span in sorted({*spans, longest}):
            late = (now + span).clamp_max(steps)
            ahead, rest = reference.between(now, late), reference.between(now + 1, late).carry
            share = rest.mT @ inverse(ahead.covariance) @ rest @ step.covariance
            clear = None
            if distance is not None:
                # How far it may go is judged from the past, or the target would be biased.
                pace = length(x[:, :seen].diff(dim=0).mT).roll(1, 0)
                pace[0] = pace[1:].mean()
                noise = ahead.covariance.diagonal(0, 1, 2)[:, :seen].amax(1, True).sqrt()
                clear = distance[:-1] > pace * (late - now)[:, None].to(x) + CLEAR * noise.to(x)
            looks.append((share.to(x), clear))
        costate, carry = torch.zeros_like(x), step.carry.mT.to(x)
        for k in range(steps - 1, -1, -1):
            chosen, later = own[k], costate[k + 1] - (0 if slope is None else slope[k + 1])
            for share, clear in looks if k < steps - 1 else ():
                blend = torch.addmm(later, share[k], own[k] - later)
                chosen = blend if clear is None else torch.where(clear[k], blend, chosen)
            costate[k] = carry[k] @ chosen
        diffusion = reference.rates[:, None, None] * (reference.mixing @ reference.mixing.T)
        drift[:-1] += diffusion.to(x) @ costate[:-1]
        return drift


def action_of(scene: Scene, instants: Sequence[int], like: Tensor) -> Action:
    """The action that suits the scene's noise."""
    return (Action if scene.problem.is_brownian else LinearAction)(scene, instants, like)


def _affine(reference: LinearReference, x: Tensor) -> Tensor:
    return reference.drift.matrix.to(x) @ x + reference.drift.offset.to(x)[:, None]
