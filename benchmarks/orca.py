"""The swarm benchmark's rival: ORCA (pyrvo) steering along shortest paths."""

import time
from dataclasses import dataclass

import numpy as np
import pyrvo
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from tdcfm.geometry import Map
from tdcfm.solution.paths import Paths
from tdcfm.swarm.arrays import Array, capped, close_pairs, norm, unit


@dataclass(frozen=True)
class Orca:
    """ORCA's settings, with lengths in radii and times in radii over the top speed."""

    step: float = 0.5
    padding: float = 1.0
    foresight: float = 3.0

    def run(
        self, walls: Map, starts: Array, goals: Array, radius: float, speed: float, until: float
    ) -> tuple[Paths, float]:
        """Steer from `starts` to `goals` until all are there, or until the time `until`.

        To spare ORCA the parked bodies that block it, a body takes its goal only as it reaches
        the goals' box, and takes the free one that lies deepest. Also returns the CPU seconds
        until the last body reached that box.
        """
        began, seconds = time.process_time(), 0.0
        tick, padded = radius / speed, self.padding * radius
        dt, ahead = self.step * tick, self.foresight * tick
        simulator = pyrvo.RVOSimulator()
        simulator.set_time_step(dt)
        simulator.set_agent_defaults(6 * padded, 10, ahead, ahead, padded, speed)
        for x, y, dx, dy in walls.edges.tolist():
            simulator.add_obstacle([(x, y), (x + dx, y + dy)])
        simulator.process_obstacles()
        bodies = [simulator.add_agent(tuple(start)) for start in starts.tolist()]

        low, high = goals.min(0) - radius, goals.max(0) + radius
        nodes, waypoints = _shortest_ways(walls, goals, padded)
        rng, frames = np.random.default_rng(0), [starts]
        aims, placed, free = starts.copy(), np.zeros(len(starts), bool), goals
        while (len(frames) - 1) * dt < until:
            x = frames[-1]
            there = ((x > low) & (x < high)).all(1)
            for body in np.flatnonzero(there & ~placed):
                deepest = norm(free - x[body]).argmax()
                aims[body], placed[body], free = free[deepest], True, np.delete(free, deepest, 0)
            if not placed.all():
                seconds = time.process_time() - began
            elif norm(aims - x).max() < radius:
                break
            onward = speed * unit(waypoints[nodes.query(x)[1]] - x)
            wish = np.where(there[:, None], capped((aims - x) / tick, speed), onward)
            wish += 0.01 * speed * rng.standard_normal(x.shape)  # ORCA stalls on exact symmetry
            for body, velocity in zip(bodies, wish.tolist(), strict=True):
                simulator.set_agent_pref_velocity(body, tuple(velocity))
            simulator.do_step()
            frames.append(np.array([simulator.get_agent_position(b).to_tuple() for b in bodies]))
        return Paths(dt * torch.arange(len(frames)), torch.from_numpy(np.stack(frames))), seconds


def _shortest_ways(walls: Map, goals: Array, radius: float) -> tuple[KDTree, Array]:
    """Places where a body fits, and for each a waypoint on its shortest way to the goals."""
    axes = [np.arange(a, b, 0.7 * radius) for a, b in zip(*walls.bounds, strict=True)]
    points = np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)
    points = points[walls.distance(torch.from_numpy(points)).numpy() > 1.1 * radius]
    i, j = close_pairs(points, 1.6 * radius)  # 16 directions
    links = coo_array((norm(points[i] - points[j]), (i, j)), (len(points),) * 2)
    nodes = KDTree(points, balanced_tree=False)
    found = dijkstra(links, False, nodes.query(goals)[1], return_predecessors=True, min_only=True)
    parent = np.where(found[1] < 0, np.arange(len(points)), found[1])
    return nodes, points[parent[parent]]
