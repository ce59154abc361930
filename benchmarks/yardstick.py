"""What torchcfm takes on the ends of `gmm`, blind to the walls: `python -m benchmarks.yardstick`.

Both methods train nets of 3 x 64 for 20,000 updates on batches of 256. Every update costs the same,
so a few hundred are timed. A shared machine's speed drifts, so each table row times them anew.
"""

import time

import torch
from torchcfm import ConditionalFlowMatcher, SchrodingerBridgeConditionalFlowMatcher
from torchcfm.models import MLP

import tdcfm

UPDATES, TIMED, UNTIMED, BATCH = 20_000, 500, 20, 256


def bridge_matching():
    """Seconds to fit a flow and a score, with every batch paired by exact transport."""
    nets = _nets(2)
    return _seconds(_bridge_loss(nets, sigma=1.0), nets)


def bridge_matching_on(problem):
    """Train on a problem's ends, and after each update yield the processor time and the drift."""
    nets = _nets(2, problem.dim)
    loss, adam = _bridge_loss(nets, problem.dynamics.sigma), torch.optim.Adam(nets.parameters())
    ends, spent = [end.points.float() for end in (problem.source, problem.target)], 0.0

    def drift(t, x):
        return sum(net(torch.column_stack([x, torch.full_like(x[:, 0], t)])) for net in nets)

    for _ in range(UPDATES):
        began = time.process_time()
        adam.zero_grad()
        loss(*(points[torch.randint(len(points), (BATCH,))] for points in ends)).backward()
        adam.step()
        spent += time.process_time() - began
        yield spent, drift


def _bridge_loss(nets, sigma):
    matcher = SchrodingerBridgeConditionalFlowMatcher(sigma=sigma)

    def loss(x0, x1):
        t, x, velocity, noise = matcher.sample_location_and_conditional_flow(x0, x1, None, True)
        flow, score = (net(torch.column_stack([x, t])) for net in nets)
        score = score * matcher.compute_lambda(t).unsqueeze(1)
        return torch.mean((flow - velocity) ** 2 + (score + noise) ** 2)

    return loss


def flow_matching():
    """Seconds to fit a flow on independent pairs, which solves no transport problem."""
    matcher, nets = ConditionalFlowMatcher(), _nets(1)

    def loss(x0, x1):
        t, x, velocity = matcher.sample_location_and_conditional_flow(x0, x1)
        return torch.mean((nets[0](torch.column_stack([x, t])) - velocity) ** 2)

    return _seconds(loss, nets)


def _nets(count, dim=2):
    return torch.nn.ModuleList([MLP(dim, time_varying=True) for _ in range(count)])


def _seconds(loss, nets):
    problem, adam = tdcfm.presets.gmm(), torch.optim.Adam(nets.parameters())
    ends = [
        end.sample((UNTIMED + TIMED) * BATCH).float() for end in (problem.source, problem.target)
    ]
    stamps = []
    for x0, x1 in zip(*(points.split(BATCH) for points in ends), strict=True):
        stamps.append(time.perf_counter())
        adam.zero_grad()
        loss(x0, x1).backward()
        adam.step()
    return (time.perf_counter() - stamps[UNTIMED]) * UPDATES / TIMED


if __name__ == "__main__":
    print(f"Bridge matching: {bridge_matching():.0f} s. Flow matching: {flow_matching():.0f} s.")
