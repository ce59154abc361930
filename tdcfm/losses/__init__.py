"""The paper's three losses. They add and scale: `FlowMatching() + 0.1 * IPF()`."""

from tdcfm.losses.base import Loss
from tdcfm.losses.batch import Batch, Matches, Transitions
from tdcfm.losses.flow_matching import FlowMatching
from tdcfm.losses.increments import increments
from tdcfm.losses.ipf import IPF
from tdcfm.losses.td import TD

__all__ = ["IPF", "TD", "Batch", "FlowMatching", "Loss", "Matches", "Transitions", "increments"]
