"""The crowd's march along its routes, step by step, until every body has arrived."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial import KDTree

from tdcfm.interactions.obstacle import Obstacle
from tdcfm.swarm.arrays import Array, capped, dot, norm, unit
from tdcfm.swarm.contacts import ContactSolver, Pairs, Planes, brake
from tdcfm.swarm.following import RouteFollower
from tdcfm.swarm.jams import Efforts
from tdcfm.swarm.movers import Movers, shifts
from tdcfm.swarm.routes import Routes
from tdcfm.swarm.traffic import keeping_right
from tdcfm.swarm.walls import covered

_REVIEW = 6  # steps between looks at who is stuck
_PATIENCE = 30  # reviews without progress before giving up
_WALL_BRAKINGS = 6
_CATCH_UP = 1.5  # the top speed over the flow's, where there is no limit
_STRIDES = 300  # into which a journey is cut, where small bodies have room for long strides
_MOST_STRIDES = 3000


class March:
    """Bodies at `x`, which `run` takes to the ends of their routes."""

    def __init__(
        self, starts: Array, routes: Routes, movers: Movers, rng: np.random.Generator
    ) -> None:
        self.routes, self.body, self.walls = routes, routes.body, routes.walls
        self.follower, self.contacts = RouteFollower(routes), ContactSolver(self.body)
        self.movers, self.efforts = movers, Efforts(len(starts), self.body, rng)
        self.x, self.move = starts, np.zeros_like(starts)
        self.room, self.normal = self.walls.probe(starts)
        self.next_move, self.next_room, self.next_normal = self.move, self.room, self.normal

    def run(self, dt: float, hurry: bool, tell: Callable[[float], None]) -> Array:
        """The centres (steps + 1, n, d) at every step of time `dt`. `tell` gets the share gone."""
        radius, frames = self.body.radius, [self.x]
        whole, least_left, idle = self.routes.length.sum(), np.inf, 0
        while True:
            t = len(frames) * dt
            due = np.ones(len(self.x)) if hurry else self.routes.due(t)
            self._step(len(frames) - 1, due)
            frames.append(self.x)
            left, overdue = self.follower.left(self.x), hurry or self.routes.is_over(t)
            if overdue and left.max() < 0.02 * radius:
                return np.stack(frames)
            if len(frames) % _REVIEW != 1:
                continue
            tell(1 - left.sum() / whole)
            if left.sum() < least_left - 0.25 * radius or not overdue:
                least_left, idle = left.sum(), 0
            else:
                idle += 1
            # Goals are only samples of the target: in a tight pack, one radius off is as good.
            if idle and left.max() < radius:
                return np.stack(frames)
            if idle > _PATIENCE:
                raise RuntimeError(
                    f"{(left >= radius).sum()} bodies are stuck at t = {t:.4g}, one of them near "
                    f"{self.x[left.argmax()].round(3).tolist()}."
                )
            self._review(self.x - frames[-1 - _REVIEW], dire=idle % 4 == 3)

    def _step(self, step: int, due: Array) -> None:
        stride = self.body.stride
        pairs = Pairs.among(self.x, self.body.spacing + 2 * stride)
        self.follower.trade(self.x, self.room, due, pairs)
        self.follower.advance(self.x, self.room, due)
        wish = capped(self.follower.aim - self.x, stride)
        if (groups := self.routes.roster.groups).any():
            wish = keeping_right(self.x, wish, groups, self.body)
        force, planes = wish * self.efforts.now(pairs, wish, self.move)[:, None], [self._planes()]
        if self.movers.obstacles:
            who, dodge = self.movers.dodge(step, self.x, wish, self.follower.left(self.x))
            wish[who], force[who] = dodge, 3 * dodge  # others must make way
            planes += self.movers.planes(step, self.x)
        joined = Planes(*map(np.concatenate, zip(*planes, strict=True)))
        self._go(self.contacts.give_way(force, pairs, joined), wish, pairs)

    def _planes(self) -> Planes:
        """The wall that is nearest now, and the one that lies ahead where that is another."""
        room, normal = self.room, self.normal
        near = room < self.body.margin + self.body.stride
        other = near & (dot(normal, self.next_normal) < 0.7) & (self.next_room > 0)
        margin = self.routes.margin_at(self.follower.route, self.follower.place)
        next_least = margin - self.next_room + dot(self.next_normal, self.next_move)
        return Planes(
            np.concatenate([np.flatnonzero(near), np.flatnonzero(other)]),
            np.concatenate([normal[near], self.next_normal[other]]),
            np.concatenate([(margin - room)[near], next_least[other]]),
        )

    def _go(self, move: Array, wish: Array, pairs: Pairs) -> None:
        """Shorten the moves until they are certain to be safe, and make them."""
        least = np.minimum(self.room, self.body.radius + 0.002 * self.body.stride)
        into_wall = np.minimum(dot(wish, self.normal) + self.room - self.body.margin, 0)
        self.next_move = capped(wish - into_wall[:, None] * self.normal, self.body.stride)
        for brakings in range(_WALL_BRAKINGS + 2):
            self.move = move = brake(move, pairs, self.body.radius)
            # Asking about the walls costs by the call, so this one looks a step further too.
            x = self.x + move
            rooms, normals = self.walls.probe(np.concatenate([x, x + self.next_move]))
            unsure = ~covered(norm(move), self.room, rooms[: len(x)], least)
            # The last round only shortens moves that are already vouched for.
            if not unsure.any() or brakings > _WALL_BRAKINGS:
                break
            move[unsure] *= 0.5 if brakings < _WALL_BRAKINGS else 0.0
        self.x, (self.room, self.next_room) = x, rooms.reshape(2, -1)
        self.normal, self.next_normal = normals.reshape(2, *x.shape)

    def _review(self, moved: Array, dire: bool) -> None:
        """Help the bodies that hardly `moved` since the last review, though they wanted to."""
        offset, stride = self.follower.aim - self.x, self.body.stride
        wanting = norm(offset) > 0.5 * stride
        heading = unit(offset) * wanting[:, None]
        headway = dot(moved, heading)
        stuck = wanting & (norm(moved) < (3 if dire else 1) * stride)
        if stuck.any():
            self.follower.recover(self.x, self.room, np.flatnonzero(stuck))
        walled = np.maximum(-dot(heading, self.normal), 0) * (self.room < 1.1 * self.body.margin)
        pairs = Pairs.among(self.x, self.body.spacing + self.body.radius)
        self.efforts.review(pairs, heading, stuck, headway, walled, dire)


def natural_speed(times: Array, flow: Array, journey: float, moving: Sequence[Obstacle]) -> float:
    """A top speed to keep up with the flow, end the longest `journey`, and outrun obstacles."""
    moves = norm(np.diff(flow, axis=0))
    speeds = [journey / times[-1], np.quantile(moves / np.diff(times)[:, None], 0.95)]
    for obstacle in moving:
        track = shifts(obstacle, times)
        speeds.append((norm(np.diff(track, axis=0)) / np.diff(times)).max())
    return _CATCH_UP * float(max(speeds))


def stride_for(flow: Array, radius: float) -> float:
    """One radius; more for bodies that are small beside the journey and the gaps between them."""
    journey = norm(np.diff(flow, axis=0)).sum(0).max()
    frames = flow[np.linspace(0, len(flow) - 1, 5).astype(int)]
    gap = min(np.median(KDTree(x).query(x, 2)[0][:, 1]) for x in frames)
    return float(max(radius, min(gap / 2, journey / _STRIDES), journey / _MOST_STRIDES))
