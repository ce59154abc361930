"""Nets for the two value functions Y and Y-hat, and their controls."""

from tdcfm.nets.base import Fields, ValueNet
from tdcfm.nets.frame import Frame
from tdcfm.nets.guided import GuidedNet
from tdcfm.nets.plain import PlainNet

__all__ = ["Fields", "Frame", "GuidedNet", "PlainNet", "ValueNet"]
