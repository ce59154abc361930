"""Multi-agent path finding for groups on a graph, by LaCAM (Okumura, 2023).

It searches depth first among the places of all bodies. PIBT (Okumura et al., 2022) proposes each
step, and a state that is met again gets another, with the moves of ever more bodies prescribed.
So every step is tried in the end, and a plan that exists is found, given the time.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tdcfm.geometry.graph import Graph
from tdcfm.swarm.arrays import Index

_SPARE_MOVES = 2_000_000  # of single bodies, beyond two journeys: some tens of seconds


@dataclass
class _State:
    nodes: list[int]
    goals: list[int]  # the number of each body's goal
    waited: list[float]  # steps since each was last on its goal, which is its priority
    before: _State | None = None
    untried: deque[list[int]] = field(default_factory=lambda: deque([[]]))  # the first ones' moves


def lacam(
    graph: Graph,
    starts: Index,
    goals: Index,
    groups: Index,
    rng: np.random.Generator,
    tell: Callable[[float], None],
) -> Index:
    """The nodes (steps + 1, n) of bodies that fill the `goals` of their `groups` (n,).

    No two share a node, cross on a link, or turn in a ring. `tell` gets the share that is done.
    """
    mover, n = _PIBT(graph, _guidance(graph, starts, goals, groups), groups, rng), len(starts)

    def key(nodes: Sequence[int] | Index) -> bytes:
        return np.sort(groups * len(graph.nodes) + np.array(nodes)).tobytes()

    journeys = np.array([mover.far[body][start] for body, start in enumerate(starts)])
    state = _State(starts.tolist(), list(range(n)), (journeys / (journeys.max() + 1)).tolist())
    stack, seen, done = [state], {key(starts): state}, key(goals)
    for _ in range(2 * int(journeys.max()) + _SPARE_MOVES // max(n, 8)):
        while stack and not stack[-1].untried:
            stack.pop()
        if not stack or done in seen:
            break
        state = stack[-1]
        fixed, order = state.untried.popleft(), sorted(range(n), key=lambda b: -state.waited[b])
        if len(fixed) < n:
            node = state.nodes[order[len(fixed)]]
            state.untried += ([*fixed, move] for move in [*mover.near[node], node])
        if step := mover.step(state, order, fixed):
            left = [mover.far[goal][node] for node, goal in zip(*step, strict=True)]
            tell(1 - sum(left) / max(journeys.sum(), 1))
            waited = [w + 1 if far else w % 1 for w, far in zip(state.waited, left, strict=True)]
            stack.append(seen.setdefault(key(step[0]), _State(*step, waited, state)))
    if done not in seen:
        raise RuntimeError("The groups found no room to pass each other.")
    plan = [seen[done]]
    while before := plan[-1].before:
        plan.append(before)
    return np.array([state.nodes for state in reversed(plan)])


def _guidance(graph: Graph, starts: Index, goals: Index, groups: Index) -> list[Any]:
    """Each goal's distances, where a link is a step longer for each route that comes the other way.

    So aisles that are one body wide come to be used in one direction.
    """
    numbers = graph.links.copy()
    numbers.data = np.arange(numbers.nnz)
    prices, far = graph.links.data.copy(), {}
    ranks = np.arange(len(groups)) - np.searchsorted(groups, groups)
    for body in ranks.argsort(kind="stable"):  # the groups take turns
        tree = graph.tree(goals[body], prices)
        far[body], way = tree.far.astype(np.float32).data, tree.way_from(starts[body])
        if way[1:]:  # trees grow from the goals, so oncoming routes take these links
            prices[numbers[way[:-1], way[1:]]] += 1
    return [far[body] for body in range(len(goals))]


class _PIBT:
    """Priority inheritance with backtracking: a body pushes on whoever is in its way."""

    def __init__(
        self, graph: Graph, far: list[Any], groups: Index, rng: np.random.Generator
    ) -> None:
        ends, firsts = graph.links.indices, graph.links.indptr[1:-1]
        self.near = [part.tolist() for part in np.split(ends, firsts)]
        self.far, self.groups, self.rng = far, groups.tolist(), rng

    def step(
        self, state: _State, order: list[int], fixed: list[int]
    ) -> tuple[list[int], list[int]] | None:
        """The next nodes and goals, if the first bodies in `order` can go to the nodes `fixed`."""
        self.now, self.goals = state.nodes, list(state.goals)
        self.holder = {node: body for body, node in enumerate(self.now)}
        self._trade()
        self.after = dict(zip(order, fixed, strict=False))
        self.taken = set(fixed)
        for body in order:
            if body not in self.after:
                self._push(body)
        nodes = [self.after[body] for body in range(len(order))]
        return (nodes, self.goals) if len(set(nodes)) == len(nodes) and not self._ring() else None

    def _trade(self) -> None:
        """Neighbours of one group swap goals where that lowers their squared distances."""
        goals = self.goals
        for a, here in enumerate(self.now):
            for there in self.near[here]:
                b = self.holder.get(there)
                if b is not None and self.groups[a] == self.groups[b]:
                    ours, theirs = self.far[goals[a]], self.far[goals[b]]
                    if ours[there] ** 2 + theirs[here] ** 2 < ours[here] ** 2 + theirs[there] ** 2:
                        goals[a], goals[b] = goals[b], goals[a]

    def _push(self, first: int) -> None:
        """Move a body, and those in its way before it. One that finds no way stays."""
        chain = [(first, *self._choices(first))]
        pushing = {first}
        while chain:
            body, choices, _ = chain[-1]
            node = choices.pop() if choices else self.now[body]
            other = self.holder.get(node, body)
            if node != self.now[body] and (node in self.taken or other in pushing - {body}):
                continue
            if node == self.now[body] and choices and node in self.taken:
                continue
            self.after[body] = node
            self.taken.add(node)
            if other not in self.after:
                chain.append((other, *self._choices(other)))
                pushing.add(other)
            elif node == self.now[body] and chain[1:]:
                pushing.remove(chain.pop()[0])
            else:
                break
        for body, _, follower in reversed(chain):
            if follower is None or follower in self.after or self.now[body] in self.taken:
                continue
            self.after[follower] = self.now[body]
            self.taken.add(self.now[body])

    def _choices(self, body: int) -> tuple[list[int], int | None]:
        """Its next nodes, the best last; and who follows it, if it backs out to let one by."""
        here, far = self.now[body], self.far[self.goals[body]]
        choices = [*self.near[here], here]
        choices.sort(
            key=lambda node: -far[node] - 0.5 * (node in self.holder) - self.rng.random() / 2
        )
        best = choices[-1]
        if best != here:
            ahead = self.holder.get(best)
            pairs = [(body, ahead, ahead)] if ahead is not None and ahead not in self.after else []
            behind = (self.holder.get(node) for node in self.near[here] if node != best)
            pairs += [(other, body, other) for other in behind if other is not None]
            for pusher, pushed, follower in pairs:
                if self._blocks(pusher, pushed, here, best) and self._has_fork(best, here):
                    return choices[::-1], follower
        return choices, None

    def _blocks(self, pusher: int, pushed: int, here: int, there: int) -> bool:
        """Whether one that is pushed from `there` down a corridor would have to come back past."""
        if self.groups[pusher] == self.groups[pushed]:
            return False
        ours, theirs = (self.far[self.goals[body]] for body in (pusher, pushed))
        while ours[there] < ours[here]:
            onward = [node for node in self.near[there] if node != here]
            if len(onward) > 1:
                return False
            if not onward:
                break
            here, there = there, onward[0]
        return bool(theirs[here] < theirs[there] and (not ours[here] or ours[there] < ours[here]))

    def _has_fork(self, here: int, there: int) -> bool:
        """Whether the corridor that leads on from `here` through `there` comes to a fork."""
        first = here
        while len(onward := [node for node in self.near[there] if node != here]) == 1:
            here, there = there, onward[0]
            if there == first:
                break
        return len(onward) > 1

    def _ring(self) -> bool:
        """Whether some bodies would each take the node of the next, two that swap included."""
        moves = {self.now[b]: node for b, node in self.after.items() if node != self.now[b]}
        while moves:
            first, node = moves.popitem()
            while node in moves:
                node = moves.pop(node)
            if node == first:
                return True
        return False
