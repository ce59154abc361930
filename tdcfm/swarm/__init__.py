"""Collision-free paths for bodies with a size: fleets of robots, and drone shows."""

from tdcfm.swarm.planner import plan_swarm
from tdcfm.swarm.result import GamePaths, SwarmPaths, SwarmSummary
from tdcfm.swarm.squad import MAX_BODIES
from tdcfm.swarm.verify import verify_swarm

__all__ = ["MAX_BODIES", "GamePaths", "SwarmPaths", "SwarmSummary", "plan_swarm", "verify_swarm"]
