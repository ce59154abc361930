"""Collision-free paths for bodies with a size, from a solution's density plan."""

from tdcfm.swarm.planner import MAX_BODIES, plan_swarm
from tdcfm.swarm.verify import verify_swarm

__all__ = ["MAX_BODIES", "plan_swarm", "verify_swarm"]
