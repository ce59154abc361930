"""Couplings: which source point is paired with which target point."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

LARGEST_BATCH = 8192  # a batch holds a few batch x batch matrices of doubles


class Coupling(ABC):
    """A rule that pairs samples of the two ends. A subclass supplies `pair`."""

    @abstractmethod
    def pair(self, source: Tensor, target: Tensor, noise: float) -> tuple[Tensor, Tensor]:
        """Return (x0, x1), each (n, d), whose rows are paired.

        `source` and `target` are (n, d), in any order, and `noise` is ∫σ² dt over the horizon.
        Random choices come from torch's ambient generator.
        """


@dataclass(frozen=True, eq=False)
class Independent(Coupling):
    """Pairs at random: π = p₀ ⊗ p_T."""

    def pair(self, source: Tensor, target: Tensor, noise: float) -> tuple[Tensor, Tensor]:
        _check_ends(source, target)
        return source, _shuffled(target)


@dataclass(frozen=True, eq=False)
class ExactOT(Coupling):
    """Pairs one to one so that Σ|x₀ − x₁|² is least within each random batch.

    `batch` defaults to 256 in up to three dimensions and 2,048 above.

    >>> source, target = torch.tensor([[0.0], [1.0]]), torch.tensor([[6.0], [5.0]])
    >>> x0, x1 = ExactOT().pair(source, target, noise=1.0)
    >>> (x1 - x0).flatten().tolist()
    [5.0, 5.0]
    """

    batch: int | None = None

    def __post_init__(self) -> None:
        _check_batch(self.batch)

    def pair(self, source: Tensor, target: Tensor, noise: float) -> tuple[Tensor, Tensor]:
        return _in_batches(source, target, self.batch, optimal_assignment)


@dataclass(frozen=True, eq=False)
class Entropic(Coupling):
    """Draws pairs from π ∝ a(x₀) b(x₁) exp(−|x₀ − x₁|² / 2ε), within each random batch.

    With ε = ∫σ² dt these are the ends of the Schrödinger bridge with no running cost. Every
    source point is used once, and draws its partner. `tolerance` bounds the share of π's mass that
    may miss its marginals; `batch` is as for `ExactOT`.

    >>> source, target = torch.tensor([[0.0], [1.0]]), torch.tensor([[6.0], [5.0]])
    >>> x0, x1 = Entropic().pair(source, target, noise=0.001)
    >>> (x1 - x0).flatten().tolist()
    [5.0, 5.0]
    """

    batch: int | None = None
    tolerance: float = 0.002

    def __post_init__(self) -> None:
        _check_batch(self.batch)
        if not 0 < self.tolerance < 1:
            raise ValueError(f"tolerance must lie between 0 and 1, not {self.tolerance}.")

    def pair(self, source: Tensor, target: Tensor, noise: float) -> tuple[Tensor, Tensor]:
        if not 0 < noise < math.inf:
            raise ValueError(f"Entropic needs a positive noise, not {noise}; or use ExactOT.")

        def draw_partners(x: Tensor, y: Tensor) -> Tensor:
            plan, _, error = _sinkhorn(_reduced_cost(x, y), noise, self.tolerance, sweeps=5000)
            if not error <= self.tolerance:
                raise ValueError(
                    f"The entropic plan misses its marginals by {error:.2g} at noise {noise:.3g}. "
                    "Raise Entropic's tolerance, or use ExactOT, its limit for small noise."
                )
            cumulative = plan.cumsum(1)
            level = torch.rand_like(plan[:, :1]) * cumulative[:, -1:]
            return torch.searchsorted(cumulative, level)[:, 0]

        return _in_batches(source, target, self.batch, draw_partners)


def optimal_assignment(x: Tensor, y: Tensor) -> Tensor:
    """Return the permutation p (n,) for which Σ|x[i] − y[p[i]]|² is least; x and y are (n, d)."""
    from scipy.optimize import linear_sum_assignment

    cost = _reduced_cost(x, y).cpu()
    if len(x) > 512 and (typical := float(cost.mean())) > 0:
        # Rough dual prices leave the optimum where it is, and shorten the search several times.
        _, prices, _ = _sinkhorn((cost / typical).float(), 0.004, tolerance=0.002, sweeps=15)
        cost -= typical * prices
    return torch.as_tensor(linear_sum_assignment(cost.numpy())[1], device=x.device)


def _reduced_cost(x: Tensor, y: Tensor) -> Tensor:
    """|x − y|²/2 less terms in x alone and in y alone, which change no plan, in doubles."""
    x, y = (points - points.mean(0) for points in (x.detach().double(), y.detach().double()))
    ratio = float(y.norm() / x.norm()) if x.any() and y.any() else 1.0
    cost = torch.addmm(y.square().sum(1) / (2 * ratio), x, y.T, alpha=-1)
    cost -= cost.amin(1, keepdim=True)
    return cost.sub_(cost.amin(0))


def _sinkhorn(
    cost: Tensor, noise: float, tolerance: float, sweeps: int
) -> tuple[Tensor, Tensor, float]:
    """Return the plan (rows sum to 1), the columns' prices, and the share of misplaced mass.

    Sinkhorn's iteration with ε-scaling and absorption: the prices are kept in the
    log domain while the noise falls to its value, so the kernel exp((prices − cost) / noise) never
    underflows where the plan has mass. POT's is slower (`benchmarks/libraries.py`).
    """
    prices = torch.zeros_like(cost[0])
    plan = torch.empty_like(cost)
    level = max(noise, float(cost.mean()) / 4)
    left = sweeps
    while True:
        torch.sub(prices, cost, out=plan)
        plan -= plan.amax(1, keepdim=True)
        plan.div_(level).clamp_(min=-50).exp_()  # denormal numbers are very slow
        scale = torch.ones_like(prices)
        for _ in range(min(left, 50)):
            left -= 1
            received = scale * ((plan @ scale).reciprocal() @ plan)
            error = float((received - 1).abs().mean()) / 2
            if error <= tolerance:
                break
            scale /= received
        prices += level * scale.log()
        if error <= tolerance or left == 0:
            if level == noise:
                plan *= scale
                return plan.div_(plan.sum(1, keepdim=True)), prices, error
            level, left = max(noise, level / 4), sweeps


def _in_batches(
    source: Tensor, target: Tensor, batch: int | None, match: Callable[[Tensor, Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    _check_ends(source, target)
    count = math.ceil(len(source) / (batch or (256 if source.shape[1] <= 3 else 2048)))
    source, target = _shuffled(source), _shuffled(target)
    batches = zip(source.tensor_split(count), target.tensor_split(count), strict=True)
    return source, torch.cat([y[match(x, y)] for x, y in batches])


def _shuffled(points: Tensor) -> Tensor:
    return points[torch.randperm(len(points), device=points.device)]


def _check_batch(batch: int | None) -> None:
    if batch is not None and not (isinstance(batch, int) and 1 <= batch <= LARGEST_BATCH):
        raise ValueError(f"batch must be a whole number from 1 to {LARGEST_BATCH}, not {batch!r}.")


def _check_ends(source: Tensor, target: Tensor) -> None:
    if source.ndim != 2 or source.shape != target.shape or source.numel() == 0:
        raise ValueError(
            "A coupling needs two non-empty (n, d) tensors of one shape, "
            f"not {tuple(source.shape)} and {tuple(target.shape)}."
        )
    if not (source.isfinite().all() and target.isfinite().all()):
        raise ValueError("A coupling needs finite points; remove the rows with NaN or infinity.")
