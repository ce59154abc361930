"""The crowd's march along its routes, step by step, until every body has arrived."""

import numpy as np

from tdcfm.swarm.arrays import Array, capped, dot, norm, unit
from tdcfm.swarm.contacts import Contacts, Pairs, Planes, brake
from tdcfm.swarm.guide import Guide
from tdcfm.swarm.jams import Efforts
from tdcfm.swarm.movers import Movers
from tdcfm.swarm.routes import Routes
from tdcfm.swarm.walls import covered

_REVIEW = 6  # steps between looks at who is stuck
_PATIENCE = 30  # reviews without progress before giving up
_WALL_BRAKINGS = 6


class March:
    """Bodies at `x`, which `run` takes to the ends of their routes."""

    def __init__(
        self, starts: Array, routes: Routes, movers: Movers, rng: np.random.Generator
    ) -> None:
        self.routes, self.body, self.walls = routes, routes.body, routes.walls
        self.guide, self.contacts = Guide(routes), Contacts(self.body)
        self.movers, self.efforts = movers, Efforts(len(starts), self.body, rng)
        self.x, self.move = starts, np.zeros_like(starts)
        self.room, self.normal = self.walls.probe(starts)
        self.next_move, self.next_room, self.next_normal = self.move, self.room, self.normal

    def run(self, dt: float, hurry: bool) -> Array:
        """The centres (steps + 1, n, d) at every step of time `dt`."""
        radius, frames = self.body.radius, [self.x]
        least_left, idle = np.inf, 0
        while True:
            t = len(frames) * dt
            due = np.ones(len(self.x)) if hurry else self.routes.due(t)
            self._step(len(frames) - 1, due)
            frames.append(self.x)
            left, overdue = self.guide.left(self.x), hurry or self.routes.is_over(t)
            if overdue and left.max() < 0.02 * radius:
                return np.stack(frames)
            if len(frames) % _REVIEW != 1:
                continue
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
        self.guide.trade(self.x, self.room, due, pairs)
        self.guide.advance(self.x, self.room, due)
        wish = capped(self.guide.aim - self.x, stride)
        force, planes = wish * self.efforts.now(pairs, wish, self.move)[:, None], [self._planes()]
        if self.movers.obstacles:
            who, dodge = self.movers.dodge(step, self.x, wish, self.guide.left(self.x))
            wish[who], force[who] = dodge, 3 * dodge  # others must make way
            planes += self.movers.planes(step, self.x)
        joined = Planes(*map(np.concatenate, zip(*planes, strict=True)))
        self._go(self.contacts.give_way(force, pairs, joined), wish, pairs)

    def _planes(self) -> Planes:
        """The wall that is nearest now, and the one that lies ahead where that is another."""
        room, normal = self.room, self.normal
        near = room < self.body.margin + self.body.stride
        other = near & (dot(normal, self.next_normal) < 0.7) & (self.next_room > 0)
        margin = self.routes.margin_at(self.guide.route, self.guide.place)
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
        offset, stride = self.guide.aim - self.x, self.body.stride
        wanting = norm(offset) > 0.5 * stride
        heading = unit(offset) * wanting[:, None]
        headway = dot(moved, heading)
        stuck = wanting & (norm(moved) < (3 if dire else 1) * stride)
        if stuck.any():
            self.guide.recover(self.x, self.room, np.flatnonzero(stuck))
        walled = np.maximum(-dot(heading, self.normal), 0) * (self.room < 1.1 * self.body.margin)
        pairs = Pairs.among(self.x, self.body.spacing + self.body.radius)
        self.efforts.review(pairs, heading, stuck, headway, walled, dire)
