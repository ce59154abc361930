"""The affine part of a base drift, about which paths are Gaussian."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

ROUNDING = 1e-4  # of a drift's size: what float32 may leave of an affine function's misfit
UNREACHED = 1e-7  # of a new direction's length, once those already reached are taken out


class AffineDrift(NamedTuple):
    """f = x @ matrix.T + offset + a rest, which lies along the noise. `exact` if there is none."""

    matrix: Tensor
    offset: Tensor
    exact: bool

    @classmethod
    def fit(
        cls, drift: Callable[[float, Tensor], Tensor], horizon: float, x: Tensor, mixing: Tensor
    ) -> AffineDrift:
        """By least squares at points (n, d). Where f is not affine, only the part that no noise
        of `mixing` (d, r) drives is kept: Girsanov's theorem can weigh paths by the rest.
        """
        times = [horizon * share for share in (0.0, 0.23, 0.51, 0.77, 1.0)]
        values = torch.stack([drift(t, x).double() for t in times])
        spread, center = torch.std_mean(x.double(), 0)
        z = torch.cat([(x - center) / spread, torch.ones_like(center[:1]).expand(len(x), 1)], 1)
        fitted = torch.linalg.lstsq(z, values.mean(0), driver="gelsd").solution
        size = values.abs().amax((0, 1))
        fitted = fitted * (fitted.abs() > 1e-7 * size)
        matrix, misfit = (fitted[:-1] / spread[:, None]).T, values - z @ fitted
        offset = fitted[-1] - matrix @ center
        if (misfit.abs() <= ROUNDING * size).all():
            return cls(matrix, offset, True)
        undriven = torch.eye(len(mixing)).to(mixing) - mixing @ mixing.pinverse()
        undriven = undriven * (undriven.abs() > 1e-12)
        if ((misfit @ undriven).abs() > ROUNDING * (size @ undriven.abs())).any():
            raise ValueError(
                "along the directions that sigma gives no noise, the drift must be linear in x and "
                "constant in time, as a position's is; give those directions some noise"
            )
        return cls(undriven @ matrix, undriven @ offset, False)

    def unreached(self, mixing: Tensor) -> Tensor | None:
        """A direction (d,) that no control can move agents along: Kalman's rank condition."""
        reached = new = torch.linalg.qr(mixing).Q
        while new.shape[1] and reached.shape[1] < len(mixing):
            new = self.matrix @ new
            new = new / new.norm(dim=0).clamp_min(1e-300)
            axes, values, _ = torch.linalg.svd(new - reached @ (reached.T @ new), False)
            new = axes[:, values > UNREACHED]
            reached = torch.cat([reached, new], 1)
        if reached.shape[1] >= len(mixing):
            return None
        direction: Tensor = torch.linalg.qr(reached, mode="complete").Q[:, -1]
        return direction * direction[direction.abs().argmax()].sign() + 0.0
