import numpy as np
import pytest

import tdcfm
from tdcfm.measuring.arrival import compare, compare_with_goals

GRAIN = 0.03


def normal(dim, std=1.0):
    return lambda random, n: std * random.normal(size=(n, dim))


def modes(centres, dim=2, std=1.0):
    def draw(random, n):
        points = normal(dim, std)(random, n)
        points[:, :2] += np.asarray(centres)[random.integers(len(centres), size=n)]
        return points

    return draw


def changed(draw, change):
    return lambda random, n: change(draw(random, n))


def stuck(share):
    return changed(normal(2), lambda x: x - 30 * (np.arange(len(x)) < share * len(x))[:, None])


def circle(turn=1.0, width=0.1):
    def draw(random, n):
        z = (10 + width * random.normal(size=n)) * np.exp(2j * np.pi * turn * random.random(n))
        return np.stack([z.real, z.imag], 1)

    return draw


RING = [(16 * np.cos(k * np.pi / 4), 16 * np.sin(k * np.pi / 4)) for k in range(8)]
LATTICE = [(12 * i, 12 * j) for i in range(6) for j in range(6)]
TURN = np.linalg.qr(np.random.default_rng(0).normal(size=(50, 50))).Q
FIRST = np.eye(50)[0]
SKEWED = np.array([1000, 1.0])

MATCHES = {
    "line": (normal(1), normal(1)),
    "5% wider modes": (modes(RING, std=1.05), modes(RING)),
    "a mode 10% short": (modes((RING * 10)[1:]), modes(RING)),
    "lifted modes": (modes(RING, 50), modes(RING, 50)),
    "lattice": (modes(LATTICE), modes(LATTICE)),
    "300 dimensions": (normal(300, 1.025), normal(300)),
    "thin": (normal(2, [1, 0.105]), normal(2, [1, 0.1])),
    "turned and thin": (changed(normal(50, 1 - 0.9 * FIRST), lambda x: x @ TURN),) * 2,
    "1.5% stuck": (stuck(0.015), normal(2)),
    "heavy tails": (lambda random, n: random.standard_t(1, (n, 2)),) * 2,
    "thin ring": (circle(width=0.105), circle()),
}
MISSES = {
    "wide": (normal(1, 1.2), normal(1)),
    "narrow": (normal(2, 0.8), normal(2)),
    "shifted": (changed(normal(2), lambda x: x + np.array([0.4, 0])), normal(2)),
    "a missing mode": (modes(RING[1:]), modes(RING)),
    "a missing lifted mode": (modes(RING[1:], 50), modes(RING, 50)),
    "a missing inner mode": (modes(LATTICE[:14] + LATTICE[15:]), modes(LATTICE)),
    "a mode at half": (modes((RING * 2)[1:]), modes(RING)),
    "wide modes": (modes(RING, std=1.2), modes(RING)),
    "narrow lifted modes": (modes(RING, 50, 1 - 0.2 * FIRST), modes(RING, 50)),
    "modes that fall short": (modes(0.95 * np.array(RING)), modes(RING)),
    "one wide axis": (normal(50, 1 + 0.2 * FIRST), normal(50)),
    "one wide direction": (changed(normal(50, 1 + 0.4 * FIRST), lambda x: x @ TURN), normal(50)),
    "one shifted direction": (changed(normal(50), lambda x: x + 0.6 * TURN[0]), normal(50)),
    "a small axis": (normal(2, SKEWED * [1, 1.2]), normal(2, SKEWED)),
    "off the ground": (changed(normal(2, [1, 0.1]), lambda x: x + 0.2), normal(2, [1, 0.1])),
    "too thick": (normal(2, [1, 0.1]), normal(2, [1, 0.05])),
    "one blob for two": (normal(2, [np.sqrt(17), 1]), modes([(-4, 0), (4, 0)])),
    "6% stuck": (stuck(0.06), normal(2)),
    "a gap in a ring": (circle(turn=0.93), circle()),
    "not at the point": (normal(2, 0.3), normal(2, 0.1)),
}  # fmt: skip


def misses(crowd, target, seed=0, known=16384, unit=1.0):
    random = np.random.default_rng(seed)
    x, y = crowd(random, 4096), target(random, known)
    return compare(unit * x, unit * y, unit * GRAIN, seed)[1]


@pytest.mark.parametrize("name", MATCHES)
def test_a_match_is_accepted(name):
    assert misses(*MATCHES[name]) == []


@pytest.mark.parametrize("name", MISSES)
def test_a_miss_is_found(name):
    assert misses(*MISSES[name])


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_change_nothing(unit):
    assert misses(*MISSES["wide modes"], unit=unit) == misses(*MISSES["wide modes"])


@pytest.mark.parametrize("draw", [normal(2), normal(50), modes(RING)])
def test_a_few_hundred_samples_are_judged_as_such(draw):
    assert not any(misses(draw, draw, seed, known=300) for seed in range(10))
    assert misses(changed(draw, lambda x: x + 15), draw, known=300)


@pytest.mark.parametrize(
    ("shares", "spread", "miss"),
    [([1, 1, 2], 0.01, None), ([1, 1, 1], 0.01, "is due"), ([1, 1, 2], 0.1, "from every point")],
)
def test_points_must_be_reached_in_their_shares(shares, spread, miss):
    docks = [[11.0, 1], [11, 5], [9, 1]]
    crowd = tdcfm.samples(docks, shares, bandwidth=spread).sample(4000)
    found = compare_with_goals(crowd, tdcfm.samples(docks, [1, 1, 2]).atoms, within=0.2)[1]
    assert miss in found[0] if miss else not found
