"""
Finding a marsh from the tracks round it
========================================

Walkers avoid a marsh that we cannot see. ``solution.cost()`` has a gradient in any tensor that the
running cost depends on, so an optimiser can find the place and the price for which their tracks
are the cheapest ones.
"""

import matplotlib.pyplot as plt
import torch

import tdcfm
from tdcfm.geometry import Disc
from tdcfm.interactions import Obstacle


def solved(place, price):
    ends = tdcfm.gaussian([-2, 0], std=0.6), tdcfm.gaussian([2, 0], std=0.6)
    problem = tdcfm.Problem(*ends, Obstacle(Disc(place, 0.7), weight=price), steps=25)
    return tdcfm.solve(problem, tdcfm.GridSolver(spacing=0.125))


tracks = solved([0.3, 0.4], 6.0).sample(4000, seed=1)

place = torch.tensor([-0.5, -0.1], requires_grad=True)
log_price = torch.tensor(0.7, requires_grad=True)
optimiser, guesses = torch.optim.Adam([place, log_price], lr=0.2, betas=(0.5, 0.9)), []
schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.05, total_iters=25)
for step in range(25):
    guesses.append([*place.tolist(), log_price.exp().item()])
    solution = solved(place, log_price.exp())
    # How much dearer the tracks are than the best paths for this guess, up to a constant.
    regret = tdcfm.action(solution.problem, tracks) - solution.cost(seed=step)
    optimiser.zero_grad()
    regret.backward()
    optimiser.step()
    schedule.step()

x, y, price = zip(*guesses, strict=True)
print(f"found ({x[-1]:.2f}, {y[-1]:.2f}) at {price[-1]:.1f}; the truth is (0.30, 0.40) at 6.0")

figure, (plan, prices) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
plan.plot(*tracks.x[:, :150].permute(2, 0, 1), color="tab:blue", linewidth=0.5, alpha=0.3)
plan.add_patch(plt.Circle((0.3, 0.4), 0.7, color="tab:green", alpha=0.3, label="the marsh"))
plan.plot(x, y, ".-", color="tab:red", label="guesses at its centre")
plan.set(aspect="equal", xlabel="x", ylabel="y")
plan.legend(loc="lower right")
prices.plot(price, ".-", color="tab:red")
prices.axhline(6.0, color="tab:green")
prices.set(xlabel="update", ylabel="price of the marsh")
