"""What the bridges' cushion beside a wall costs: `python -m benchmarks.cushion`.

Agents are pressed against a flat wall by a steady force, as they are on the inside of a bend.
Lengths are in step noises. The bridges' drift, filtered, is set beside the best one that Gaussian
steps allow, which value iteration gives.
"""

import torch

from benchmarks.common import header, row
from tdcfm.geometry import Box
from tdcfm.interactions import Obstacle
from tdcfm.interactions.safety import SafetyFilter, margin
from tdcfm.interpolants import action
from tdcfm.sde import Clock

FORCES = (0.02, 0.06, 0.2, 0.5)  # nats a step, for each step noise from the wall
AWAY = torch.arange(-4, 22, 1 / 16, dtype=torch.float64) + 1 / 32
EFFORT = (AWAY - AWAY[:, None]).square() / 2


def landing(aims):
    return (-(AWAY - aims[:, None]).square() / 2).softmax(1)


def mean_cost(aims, paid):
    """Of one step, once the agents have settled."""
    settled = torch.linalg.matrix_power(landing(aims), 2**12)[0]
    return float(settled @ ((aims - AWAY).square() / 2 + paid))


def best_aims(paid):
    value, noise = torch.zeros_like(AWAY), landing(AWAY)
    for _ in range(400):
        value, chosen = (EFFORT + noise @ value).min(1)
        value += paid
    return AWAY[chosen]


def bridges_aims(wall, force, reach, stiffness):
    depth = (reach - AWAY).clamp_min(0)
    cushion = stiffness * torch.nn.functional.huber_loss(depth, 0 * depth, reduction="none")
    root, step = (-(cushion + force * AWAY) / 2).exp() * (AWAY > 0), (-EFFORT).exp()
    odds = root * torch.linalg.eigh(root[:, None] * step * root).eigenvectors[:, -1].abs()
    moves = (step @ (odds * AWAY) / (step @ odds) - AWAY)[:, None]
    return AWAY + SafetyFilter([wall], Clock(1.0, (1.0,))).drift(0.0, AWAY[:, None], moves)[:, 0]


def main():
    header("Price of a touch", "Bridges", *(f"Force {force}" for force in FORCES))
    for price in (6, 15, 50, 300):
        wall = Obstacle(Box([-100], [0]), price)
        wanted = margin(wall, 1.0)
        for name, shape in {
            "cushioned": (action.CUSHION + wanted / 2, action.SOFTNESS),
            "stiff": (wanted, action.STIFFNESS),
        }.items():
            wasted = []
            for force in FORCES:
                paid = price * (AWAY < 0) + force * AWAY
                ours, best = bridges_aims(wall, force, *shape), best_aims(paid)
                wasted.append(f"{mean_cost(ours, paid) - mean_cost(best, paid):.4f}")
            row(price, name, *wasted)


if __name__ == "__main__":
    main()
