"""Shapes and maps."""

from tdcfm.geometry.map_files import load_map
from tdcfm.geometry.maps import FloorPlan, Map, OccupancyMap
from tdcfm.geometry.polygon import Polygon
from tdcfm.geometry.primitives import Box, Disc, Quadric, SignedDistance
from tdcfm.geometry.shape import Shape

__all__ = [
    "Box",
    "Disc",
    "FloorPlan",
    "Map",
    "OccupancyMap",
    "Polygon",
    "Quadric",
    "Shape",
    "SignedDistance",
    "load_map",
]
