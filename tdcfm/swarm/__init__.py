"""Collision-free paths for bodies with a size: fleets of robots, and drone shows."""

from tdcfm.swarm.planner import MAX_BODIES, plan_swarm
from tdcfm.swarm.result import SwarmPaths, SwarmSummary
from tdcfm.swarm.verify import verify_swarm

__all__ = ["MAX_BODIES", "SwarmPaths", "SwarmSummary", "plan_swarm", "verify_swarm"]
