"""The choice of a clock and a mesh."""

import math
import warnings

import numpy as np

from tdcfm.interactions.safety import KEEP_OUT_MARGIN
from tdcfm.marginals import Samples
from tdcfm.problem import Problem
from tdcfm.solvers.grid.layout import FASTEST, LEAST_WIDTH, Layout, merged
from tdcfm.solvers.grid.mesh import Mesh
from tdcfm.solvers.grid.survey import Survey
from tdcfm.support.checks import MAX_STEPS

USUAL_STEPS = 100
_CHEAP, _DEAR = 2e6, 2.5e7  # nodes times instants: refine up to the first, coarsen past the second
_FEWEST_STEPS = 24
_STIFFEST = 300.0  # the ends' variance over the noise's; past it the densities no longer change
_NODES_OF_ROOM, _NOISES_OF_ROOM = 3.2, 7.0  # between the middle of a passage and its walls
_CORNERING = 3.0  # step noises a step
_LONGEST = 3.0  # nodes: the noise and the move of a step that joins others to save work


def default_spacing(problem: Problem, survey: Survey) -> float:
    """Half to one step's noise; more if that is dear; less if passages or ends need it."""
    steps, volume = problem.steps or USUAL_STEPS, float(np.prod(survey.high - survey.low))

    def costing(work: float, instants: float) -> float:
        return float((volume * instants / work) ** (1 / problem.dim))

    total = _least_variance(survey, steps)
    noise = math.sqrt(total / steps)
    spacing = min(max(costing(_CHEAP, steps), noise / 2), noise)
    # Joined steps save work as the mesh coarsens, until too few of them are left.
    joined = (volume * total / LEAST_WIDTH**2 / _DEAR) ** (1 / (problem.dim + 2))
    if costing(1.6 * _DEAR, steps) > noise:
        spacing = min(costing(_DEAR, steps), max(joined, costing(_DEAR, _FEWEST_STEPS)))
    if _is_cornering(problem):
        exact = _CORNERING * survey.variance / (LEAST_WIDTH * survey.length + 1e-300)
        instants_by_spacing = survey.length / (_CORNERING * LEAST_WIDTH)
        afforded = (2 * volume * instants_by_spacing / _DEAR) ** (1 / (problem.dim + 1))
        spacing = max(min(spacing, exact), afforded)
    for end, spread in zip((problem.source, problem.target), survey.spreads, strict=True):
        if not isinstance(end, Samples):
            spacing = min(spacing, max(spread, costing(_DEAR, steps)))
    return min(spacing, survey.room / _NODES_OF_ROOM, float((survey.high - survey.low).max()) / 64)


def clock_steps(problem: Problem, survey: Survey, spacing: float) -> int:
    """The problem's own steps, or enough of them for agents to thread its tightest passage."""
    if problem.steps or not _keeps_out(problem):
        return problem.steps or USUAL_STEPS
    quiet = survey.variance * (_NOISES_OF_ROOM / survey.room) ** 2
    needed = max(quiet, 1.3 * survey.length / spacing, 1)
    return min(USUAL_STEPS * math.ceil(needed / USUAL_STEPS), MAX_STEPS)


def default_margin(problem: Problem, survey: Survey, spacing: float, steps: int) -> float:
    """The distance at which steps are held off a wall, as far as passages leave room for it."""
    wanted = KEEP_OUT_MARGIN * math.sqrt(survey.variance / steps)
    if _keeps_out(problem) and wanted > 1.2 * survey.room:
        warnings.warn(
            f"with {steps} steps, one step's noise is too large for the narrowest passage, so "
            "noisy agents may stall before it; leave the problem's steps out, or raise them",
            stacklevel=2,
        )
    return max(min(wanted, survey.room - 1.2 * spacing), 0.0) * _keeps_out(problem)


def finest_layout(
    problem: Problem, survey: Survey, spacing: float, steps: int, margin: float
) -> Layout:
    """Fields at the clock's own steps, unless the mesh is too coarse to resolve a step's noise."""
    clock, mesh = problem.clock(steps), Mesh.over(survey.low, survey.high, spacing)
    least = (LEAST_WIDTH * spacing) ** 2
    # More noise keeps the steps many and short where the mesh is too coarse for the real noise.
    total = max(
        _least_variance(survey, steps),
        survey.length / (_CORNERING if _is_cornering(problem) else FASTEST) * math.sqrt(least),
        min(steps, _FEWEST_STEPS) * least,
    )
    heat, longest = total / survey.variance, _LONGEST * spacing
    thrifty = 0.0 if problem.steps else total * mesh.size / (2 * _DEAR)
    least = max(least, min(thrifty, longest**2, longest * total / (survey.length + longest)))
    times, variance = merged(tuple(clock.times), tuple(heat * v for v in clock.variance), least)
    return Layout(mesh, times, variance, survey.length / total, heat, margin)


def ladder(layout: Layout, survey: Survey) -> list[Layout]:
    """Layouts from coarse to `layout` itself, each of which gives the next its start."""
    layouts = [layout]
    while min(layout.mesh.shape) > 24 and layout.mesh.spacing < 0.6 * survey.room:
        # Sinkhorn's iteration crawls where the noise is small beside the ends.
        stiff = math.prod(survey.spreads) > 16 * sum(layout.variance)
        fast = layout.steps < 3 * _FEWEST_STEPS or layout.pace * layout.noise > FASTEST / 2
        if not stiff and layout.work < 2e5:
            break
        layout = layout.coarser(hotter=stiff or fast)
        layouts.insert(0, layout)
    return layouts


def gigabytes(problem: Problem, layout: Layout) -> float:
    """The most memory that solving takes."""
    channels = bool(problem.fields.parts) + problem.dynamics.has_drift * (problem.dim + 1)
    copies = 16 if problem.uses_population else 1  # that the acceleration remembers
    fields = 2.3 + copies * channels + any(obstacle.motion for obstacle in problem.obstacles)
    return (4 * fields * layout.work + 400 * layout.mesh.size) / 2**30


def _least_variance(survey: Survey, steps: int) -> float:
    """The problem's own noise, or the least that floats and the iteration can cope with."""
    stiffest = math.prod(survey.spreads) / _STIFFEST
    return max(survey.variance, (survey.length / FASTEST) ** 2 / steps, stiffest)


def _is_cornering(problem: Problem) -> bool:
    """Whether to take steps so short that agents on a finer clock can follow them round walls."""
    return problem.steps is None and _keeps_out(problem)


def _keeps_out(problem: Problem) -> bool:
    return any(wall.weight is None for wall in problem.walls)
