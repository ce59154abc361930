from collections import deque
from datetime import timedelta
from fractions import Fraction
from operator import itemgetter
from pathlib import Path

import pytest

from tdcfm.interactions import Congestion
from tdcfm.storage import fingerprint


def test_slices_in_code_count():
    assert fingerprint(lambda x: x[:, :2]) == fingerprint(lambda x: x[:, :2])
    assert fingerprint(lambda x: x[:, :2]) != fingerprint(lambda x: x[:, 2:])


@pytest.mark.parametrize(
    "make",
    [slice, itemgetter, Fraction, timedelta, lambda k: Path(f"{k}.npy"), lambda k: deque([{(k,)}])],
)
def test_values_that_have_no_public_attributes_count(make):
    def cost(value):
        return lambda x: x[value]

    assert fingerprint(cost(make(1))) == fingerprint(cost(make(1))) != fingerprint(cost(make(2)))


def test_fields_that_were_added_count_once_they_are_set():
    assert len({fingerprint(Congestion(of=group)) for group in (None, "east", "west")}) == 3
