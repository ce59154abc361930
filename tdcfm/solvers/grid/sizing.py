"""The choice of a clock and a mesh."""

import math
import warnings
from collections.abc import Callable

import numpy as np

from tdcfm.interactions.safety import KEEP_OUT_MARGIN
from tdcfm.marginals import Samples
from tdcfm.problem import Problem
from tdcfm.solvers.grid.layout import FASTEST, LEAST_WIDTH, Layout, merged
from tdcfm.solvers.grid.mesh import Mesh
from tdcfm.solvers.grid.survey import Survey
from tdcfm.support.checks import MAX_STEPS

USUAL_STEPS = 100
_MOST_STEPS = 10_000  # that are taken for the target's sake or the pace's
_ENOUGH_STEPS = 2500  # for a target that no clock resolves: its points, its walls or a thin line
_NOISES_OF_DETAIL = 3.0  # step noises: the last of them then adds 5% to a mode's deviation
_CHEAP, _DEAR = 2e6, 2.5e7  # nodes times instants: refine up to the first, coarsen past the second
_DEAREST = 1e8  # the same, past which sigma is raised
_FREE = 1e7  # the same, past which steps are joined on the way to a free end, which asks for many
_AISLES = 1.6e7  # the same, past which a map of cells gets as few nodes as its aisles allow
_FEWEST_STEPS = 24
_STIFFEST = 1e4  # the ends' variance over the noise's, up to which the iteration converges
_SETTLED = 300.0  # the same ratio, past which the densities hardly change
_NOISES_ACROSS = KEEP_OUT_MARGIN + 2.8  # from a passage's wall to its middle: room to be noisy
_NODES_ACROSS = 3.2  # in the same width, so that one is open beyond that margin on any mesh
_CORNERING, _HASTY = 3.0, 5.0  # step noises a step among walls: the aim, and the limit
_EASY = 50.0  # nats for the longest way, up to which the iteration needs no start
_LONGEST = 3.0  # nodes: the noise and the move of a step that joins others to save work


def default_spacing(problem: Problem, survey: Survey) -> float:
    """Half to one step's noise; more if that is dear; less if passages, pace or ends need it."""
    steps, volume = _field_steps(problem, survey), float(np.prod(survey.high - survey.low))

    def costing(work: float, instants: float) -> float:
        return float((volume * instants / work) ** (1 / problem.dim))

    total = _least_variance(survey, steps)
    noise = math.sqrt(total / steps)
    spacing = min(max(costing(_CHEAP, steps), noise / 2), noise)
    # Joined steps save work as the mesh coarsens, until too few of them are left.
    width = LEAST_WIDTH if problem.is_pinned else _LONGEST / 2
    joined = (volume * total / width**2 / _DEAR) ** (1 / (problem.dim + 2))
    if costing(1.6 * _DEAR, steps) > noise:
        spacing = min(costing(_DEAR, steps), max(joined, costing(_DEAR, _FEWEST_STEPS)))
    if _is_cornering(problem):
        exact = _CORNERING / _hurry(survey, 1.0)
        instants_by_spacing = survey.length / (_CORNERING * LEAST_WIDTH)
        afforded = (2 * volume * instants_by_spacing / _DEAR) ** (1 / (problem.dim + 1))
        spacing = max(min(spacing, exact), afforded)
    # More work is better than the answer for more noise.
    widest = math.sqrt(survey.variance / min(steps, _FEWEST_STEPS)) / LEAST_WIDTH
    exact = min(widest, _fastest(problem) / _hurry(survey, 1.0))
    if total == survey.variance and _work(survey, exact) < _DEAREST:
        spacing = min(spacing, exact)
    # Ends need nodes too, unless no mesh resolves them. Steps between them may be long.
    instants = min(steps, max(total / (_LONGEST * spacing / 2) ** 2, USUAL_STEPS))
    finest = costing(_DEAR, steps if problem.steps else instants)
    for end, spread in zip((problem.source, problem.target), survey.spreads, strict=True):
        if not isinstance(end, Samples) and spread > finest / 2:
            spacing = min(spacing, max(spread / 2, finest))
    spacing = min(spacing, survey.half_width / _NODES_ACROSS, (survey.high - survey.low).max() / 64)
    # Nodes on the walls and middle lines of a map's cells keep every aisle open, however few.
    for parts in range(2, int(survey.cell / spacing) + 1, 2):
        aligned = survey.cell / parts
        fits = aligned / 2 <= survey.half_width and _hurry(survey, aligned) <= _HASTY
        if fits and _work(survey, survey.cell / (parts + 2)) > _AISLES < _work(survey, spacing):
            return aligned
    return float(spacing)


def clock_steps(problem: Problem, survey: Survey, spacing: float) -> int:
    """The problem's own steps, or enough for the target, the obstacles' motion and the passages."""
    if problem.steps:
        return problem.steps
    needed: float = max(_field_steps(problem, survey), problem.steps_for_motion)
    if problem.walls:  # with fewer, Gaussian steps lose most of a nat in rounding one
        needed = max(needed, 2 * USUAL_STEPS)
    if problem.free_space.keep_out.walls:
        threading = _steps_for(survey, survey.half_width / _NOISES_ACROSS)
        parking = min(_steps_for(survey, survey.berth / KEEP_OUT_MARGIN), _ENOUGH_STEPS)
        needed = max(needed, threading, parking, 1.3 * survey.length / spacing)
    steps = min(USUAL_STEPS * math.ceil(needed / USUAL_STEPS), MAX_STEPS)
    if not survey.ends[1].is_atomic and steps < _steps_for(survey, survey.detail / 2):
        warnings.warn(
            f"sigma is too large for this target: one of {steps} steps has the noise "
            f"{math.sqrt(survey.variance / steps):.2g}, which blurs the target's width of "
            f"{survey.detail:.2g}; lower sigma, or let it fall towards the horizon",
            stacklevel=2,
        )
    return steps


def _field_steps(problem: Problem, survey: Survey) -> int:
    """The steps that the mesh should resolve: enough for the target's detail and for the pace."""
    if problem.steps:
        return problem.steps
    detailed = _steps_for(survey, survey.detail / _NOISES_OF_DETAIL)
    if survey.ends[1].is_atomic:
        detailed = min(2 * detailed, _ENOUGH_STEPS)  # an agent must end nearest to its own atom
    hurried = (survey.length / FASTEST) ** 2 / survey.variance
    affordable = _work(survey, FASTEST / _hurry(survey, 1.0)) < _DEAREST
    wishes = (wish for wish in (detailed, hurried * affordable) if wish <= _MOST_STEPS)
    return USUAL_STEPS * math.ceil(max([1, *wishes]) / USUAL_STEPS)


def _steps_for(survey: Survey, noise: float) -> float:
    """How many steps it takes for each to have this much noise."""
    return survey.variance / max(noise**2, 1e-300)


def default_margin(problem: Problem, survey: Survey, spacing: float, steps: int) -> float:
    """The distance at which steps are held off a wall, as far as passages leave room for it."""
    wanted = KEEP_OUT_MARGIN * math.sqrt(survey.variance / steps)
    if _keeps_out(problem) and wanted > 1.2 * survey.half_width:
        warnings.warn(
            f"with {steps} steps, one step's noise is too large for the narrowest passage, so "
            "noisy agents may stall before it; leave the problem's steps out, or raise them",
            stacklevel=2,
        )
    # A passage must keep an open node, which only an aligned mesh is sure to have in its middle.
    parts = survey.cell / spacing
    is_aligned = parts and math.isclose(parts, 2 * round(parts / 2))
    slack = 0.1 * survey.half_width if is_aligned else 1.2 * spacing
    return max(min(wanted, survey.half_width - slack), 0.0) * _keeps_out(problem)


def least_temperature(problem: Problem, survey: Survey, spacing: float, steps: int) -> float:
    """1, or as much more noise as keeps the steps many and short on a mesh that is too coarse."""
    least = (LEAST_WIDTH * spacing) ** 2
    total = max(
        _least_variance(survey, steps),
        survey.length / _fastest(problem) * math.sqrt(least),
        min(steps, _FEWEST_STEPS) * least,
    )
    return 1.0 if total < survey.variance * (1 + 1e-6) else total / survey.variance


def finest_layout(
    problem: Problem, survey: Survey, mesh: Mesh, steps: int, margin: float, temperature: float
) -> Layout:
    """Fields at the clock's own steps, unless the mesh is too coarse to resolve a step's noise."""
    clock, total = problem.clock(steps), temperature * survey.variance
    least, longest = (LEAST_WIDTH * mesh.spacing) ** 2, _LONGEST * mesh.spacing
    work = 2 * _DEAR if problem.is_pinned else _FREE
    thrifty = 0.0 if problem.steps else total * mesh.size / work
    usual = min(thrifty, longest**2, longest * total / (survey.length + longest))
    variance = tuple(temperature * v for v in clock.variance)
    times, variance = merged(tuple(clock.times), variance, least, usual)
    pace = survey.length / total
    return Layout(mesh, times, variance, pace, temperature, margin, blurred_ends=False)


def ladder(layouts: list[Layout], surveys: list[Survey]) -> list[list[Layout]]:
    """Multiscale epsilon-scaling: rungs up to the legs' `layouts`. Each starts the next."""
    rungs, half_width = [layouts], min(survey.half_width for survey in surveys)

    def any_leg(test: Callable[[Layout, Survey], bool]) -> bool:
        return any(map(test, rungs[0], surveys, strict=True))

    def coarsen(hotter: bool) -> None:
        mesh = rungs[0][0].mesh
        mesh = Mesh.over(np.array(mesh.low), mesh.high, 2 * mesh.spacing)
        rungs.insert(0, [layout.coarser(mesh, hotter) for layout in rungs[0]])

    while min((mesh := rungs[0][0].mesh).shape) > 24 and mesh.spacing < 0.6 * half_width:
        stiff = any_leg(_is_stiff)
        if not stiff and max(layout.work for layout in rungs[0]) < 2e5:
            break
        coarsen(hotter=stiff or any_leg(_is_fast))
    # Where passages allow no coarser mesh, epsilon-scaling goes on alone.
    if len(rungs) == 1 or any(end.is_atomic for survey in surveys for end in survey.ends):
        if 2 * mesh.spacing == surveys[0].cell and 2 * mesh.half_diagonal < half_width:
            coarsen(hotter=False)  # aisles of two cells have corners in the middle
        while any_leg(lambda layout, survey: survey.length**2 / (2 * layout.spent[-1]) > _EASY):
            rungs.insert(0, [layout.hotter() for layout in rungs[0]])
    return rungs


def _is_stiff(layout: Layout, survey: Survey) -> bool:
    """Sinkhorn's iteration crawls where the noise is small beside the ends."""
    return math.prod(survey.spreads) > 16 * sum(layout.variance)


def _is_fast(layout: Layout, survey: Survey) -> bool:
    return layout.steps < 3 * _FEWEST_STEPS or layout.pace * layout.noise > FASTEST / 2


def gigabytes(problem: Problem, layout: Layout) -> float:
    """The most memory that solving takes."""
    channels = bool(problem.fields.parts) + problem.dynamics.has_drift * (problem.dim + 1)
    reacts = problem.uses_population or getattr(problem.target, "uses_population", False)
    channels, copies = (max(channels, 1), 16) if reacts else (channels, 1)  # Anderson's memory
    fields = 2.3 + copies * channels + any(obstacle.motion for obstacle in problem.obstacles)
    return (4 * fields * layout.work + 400 * layout.mesh.size) / 2**30


def _work(survey: Survey, spacing: float) -> float:
    """Nodes times instants, with the shortest steps that a mesh resolves."""
    nodes = np.prod((survey.high - survey.low) / spacing)
    return float(nodes * survey.variance / (LEAST_WIDTH * spacing) ** 2)


def _hurry(survey: Survey, spacing: float) -> float:
    """The crowd's longest move in such a step, in step noises."""
    return max(survey.length, survey.pad) * LEAST_WIDTH * spacing / survey.variance


def _least_variance(survey: Survey, steps: int) -> float:
    """The problem's own noise, or the least that floats and the iteration can cope with."""
    product, paced = math.prod(survey.spreads), (survey.length / FASTEST) ** 2 / steps
    if survey.variance >= max(paced, product / _STIFFEST):
        return survey.variance
    return max(paced, product / _SETTLED)


def _fastest(problem: Problem) -> float:
    return _HASTY if _is_cornering(problem) else FASTEST


def _is_cornering(problem: Problem) -> bool:
    """Whether to take steps so short that agents on a finer clock can follow them round walls."""
    return problem.steps is None and _keeps_out(problem)


def _keeps_out(problem: Problem) -> bool:
    return bool(problem.free_space.keep_out.walls)
