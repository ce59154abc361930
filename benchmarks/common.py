"""What the benchmarks share: the planar problems, timing, and rows of Markdown."""

import time
from dataclasses import replace
from pathlib import Path

import torch

import tdcfm
from tdcfm import presets

IMAGES = Path(__file__).parent.parent / "docs" / "images"
PROBLEMS = {
    "gmm": presets.gmm,
    "vneck": presets.vneck,
    "vneck-entropy": lambda: presets.vneck(entropy=3),
    "plaza": presets.plaza,
    "stunnel": presets.stunnel,
}


def timed_solve(problem, solver=None, seed=0):
    began = time.perf_counter()
    solution = tdcfm.solve(problem, solver, seed=seed)
    return solution, time.perf_counter() - began


def afresh(problem):
    """With new ends, since samples remember the density that was fitted to them."""
    ends = {name: replace(getattr(problem, name)) for name in ("source", "target")}
    return replace(problem, **ends)


def exact_solution(problem):
    return tdcfm.solve(problem, tdcfm.GridSolver(margin=0))


def spread_and_share_error(ends, target):
    """The final modes' width over the target's, and the worst relative error of a mode's share."""
    modes = getattr(target, "parts", [target])
    means, variance = torch.stack([mode.mean for mode in modes]), modes[0].scale[0] ** 2
    gaps, nearest = torch.cdist(ends.double(), means).min(1)
    shares = nearest.bincount(minlength=len(means)) / len(ends)
    spread = (gaps.square().mean() / ends.shape[1] / variance).sqrt()
    return float(spread), float((shares * len(means) - 1).abs().max())


def span(values, form):
    """The least and the greatest of some measurements, or one figure where they print alike."""
    return " to ".join(dict.fromkeys(format(pick(values), form) for pick in (min, max)))


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
