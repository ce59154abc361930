"""Densities estimated from points, and the crowd that costs and drifts see."""
