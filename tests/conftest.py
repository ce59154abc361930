import gc

import pytest
import torch
from hypothesis import settings

import tdcfm

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=12, database=None)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # combing the libraries' objects for cycles takes time and frees little


@pytest.fixture
def quick():
    """Makes a neural solver that finishes in about a second."""

    def make(**changes):
        sizes = {
            "stages": 1,
            "warm_up": 60,
            "updates": 20,
            "pairs": 1024,
            "paths": 128,
            "batch": 256,
        }
        return tdcfm.FBSDESolver(**sizes | changes)

    return make


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
