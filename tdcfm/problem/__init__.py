"""What is to be solved: one group's problem, or a game of several."""

from tdcfm.problem.game import Game
from tdcfm.problem.problem import Problem
from tdcfm.problem.snapshots import from_snapshots

__all__ = ["Game", "Problem", "from_snapshots"]
