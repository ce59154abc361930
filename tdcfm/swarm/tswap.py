"""Unlabelled multi-agent path finding on a graph, by TSWAP (Okumura and Défago, 2022)."""

from collections.abc import Sequence

import numpy as np

from tdcfm.swarm.arrays import Index


def tswap(routes: Sequence[Sequence[int]]) -> Index:
    """The nodes (steps + 1, n) of bodies that walk `routes` from distinct starts to distinct goals.

    No two share a node or cross on an edge. A body that has further to go than the one in its way
    trades the rest of its route with it. So someone always moves, which shortens the sum of the
    routes: every body arrives.

    >>> tswap([[0, 1, 2], [1]]).tolist()
    [[0, 1], [1, 2]]
    """
    ahead = [list(route[:0:-1]) for route in routes]  # the next node is the last
    frames = [[route[0] for route in routes]]
    while any(ahead):
        frames.append(_step(frames[-1], ahead))
    return np.array(frames)


def _step(nodes: list[int], ahead: list[list[int]]) -> list[int]:
    holder = {node: body for body, node in enumerate(nodes)}
    _trade(holder, ahead)
    after, claimed = list(nodes), set()
    decided = [not route for route in ahead]
    for first in sorted(range(len(nodes)), key=lambda body: -len(ahead[body])):
        # Each body waits for the one in its way, so a queue is decided from its front.
        queue, body = [], first
        while body >= 0 and not decided[body]:
            decided[body] = True
            queue.append(body)
            body = holder.get(ahead[body][-1], -1)
        for body in reversed(queue):
            node = ahead[body][-1]
            leader = holder.get(node, -1)
            if (leader < 0 or after[leader] != node) and node not in claimed:
                after[body] = ahead[body].pop()
                claimed.add(node)
    return after


def _trade(holder: dict[int, int], ahead: list[list[int]]) -> None:
    """Trade routes until the body in anyone's way has at least as far to go, and none is a ring."""
    waiting = list(range(len(ahead)))
    while waiting:
        while waiting:
            body = waiting.pop()
            other = holder.get(ahead[body][-1], -1) if ahead[body] else -1
            if other >= 0 and len(ahead[body]) > len(ahead[other]) + 1:
                ahead[body], ahead[other] = [*ahead[other], ahead[body][-1]], ahead[body][:-1]
                waiting += [body, other]
        waiting = _ring(holder, ahead)
        handed_on = [(holder[ahead[body][-1]], ahead[body][:-1]) for body in waiting]
        for body, route in handed_on:
            ahead[body] = route
        if waiting:
            waiting = list(range(len(ahead)))


def _ring(holder: dict[int, int], ahead: list[list[int]]) -> list[int]:
    """Bodies of which each wants the node of the next, if there are any."""
    seen_from: dict[int, int] = {}
    for first in range(len(ahead)):
        chain, body = [], first
        while body >= 0 and ahead[body] and body not in seen_from:
            seen_from[body] = first
            chain.append(body)
            body = holder.get(ahead[body][-1], -1)
        if seen_from.get(body) == first and chain:
            return chain[chain.index(body) :]
    return []
