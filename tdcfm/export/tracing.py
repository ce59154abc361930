"""From a function of a time and points to a `torch.export` program."""

from collections.abc import Callable
from unittest.mock import patch

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, make_fx
from torch.fx.experimental.symbolic_shapes import free_symbols

#: Maps a float64 time with no axes and points (n, d) to drifts (n, d).
Drift = Callable[[Tensor, Tensor], Tensor]


def update_if(
    flag: Tensor, update: Callable[..., Tensor], t: Tensor, old: Tensor, *others: Tensor
) -> Tensor:
    """`update(t, old, *others)` if `flag` is set, and otherwise `old`, at no cost.

    A traced branch sees only its arguments, so `update` must not close over anything traced.
    """
    operands = (t, old, *others)
    if not is_fake(old):
        # Run in any case, which fills every cache with real tensors before the tracer's can.
        return torch.where(flag, update(*operands), old)
    with disable_proxy_modes_tracing():
        branch = make_fx(lambda *parts: (update(*parts).flatten().clone(),))(*operands)
    branch.graph.eliminate_dead_code()
    operands = (*operands, *_lift_tables(branch))
    (flat,) = torch.ops.higher_order.cond(flag, branch, _unchanged, operands)
    return flat.view_as(old)  # type: ignore[no-any-return]


def update_rows(
    marked: Tensor, update: Callable[..., Tensor], t: Tensor, old: Tensor, *others: Tensor
) -> Tensor:
    """Like `update_if`, for the marked rows alone."""

    def some(t: Tensor, old: Tensor, marked: Tensor, *others: Tensor) -> Tensor:
        rows = marked.nonzero()[:, 0]
        torch._check(rows.shape[0] > 0)
        return old.index_copy(0, rows, update(t, old[rows], *(part[rows] for part in others)))

    if not is_fake(old):
        return torch.where(marked[:, None], update(t, old, *others), old)
    return update_if(marked.any(), some, t, old, marked, *others)


def interpolate(t: Tensor, times: Tensor, values: Tensor) -> Tensor:
    """(1, ...): `values` (k, ...) at rising `times` (k,), joined by straight lines."""
    row = torch.searchsorted(times[1:-1], t[None])
    rows = torch.cat([row, row + 1])
    before, after = times.index_select(0, rows).unbind()
    early, late = values.index_select(0, rows).chunk(2)
    return early.lerp(late, (t - before) / (after - before))


def trace(drift: Drift, t: Tensor, x: Tensor) -> torch.export.ExportedProgram:
    """The program of `drift`, for any number of points."""
    # The first trace spells out the gradients of critics and distances, which export cannot follow.
    # Code that leaves out a branch for export's sake must do so here too.
    with patch.object(torch.compiler, "is_exporting", lambda: True):
        drift(t, x)
        flat = make_fx(drift, tracing_mode="symbolic", _allow_non_fake_inputs=True)(t, x)
    for node in flat.graph.find_nodes(op="get_attr"):  # views of tables are saved badly
        table = getattr(flat, node.target)
        if isinstance(table, Tensor) and not isinstance(table, torch.nn.Parameter):
            setattr(flat, node.target, table.clone(memory_format=torch.contiguous_format))
    agents = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(flat, (t, x), dynamic_shapes=(None, agents), strict=False)
    # Sizes left over from discarded traces would each draw a warning when the file is loaded.
    graphs = (part.graph for part in program.graph_module.modules())
    used = free_symbols([node.meta.get("val") for graph in graphs for node in graph.nodes])
    for size in program.range_constraints.keys() - used:
        del program.range_constraints[size]
    return program


def _unchanged(t: Tensor, old: Tensor, *others: Tensor) -> tuple[Tensor]:
    return (old.flatten().clone(),)  # flat, since both branches must give the same strides


def _lift_tables(branch: GraphModule) -> list[Tensor]:
    """Make arguments of the tables that a branch reads, since it cannot be saved with them."""
    graph, arguments = branch.graph, dict[Tensor, Node]()
    for read in graph.find_nodes(op="get_attr"):
        if isinstance(table := getattr(branch, read.target), Tensor):
            if table not in arguments:
                with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
                    arguments[table] = graph.placeholder(f"table_{len(arguments)}")
            read.replace_all_uses_with(arguments[table])
            graph.erase_node(read)
    branch.recompile()
    return list(arguments)
