"""Follow training in TensorBoard: run this script, and then `tensorboard --logdir runs`."""

from torch.utils.tensorboard import SummaryWriter

import tdcfm

with SummaryWriter("runs/vneck") as writer:

    def log(progress):
        for name, figure in progress.figures.items():
            writer.add_scalar(name, figure, progress.done)

    solution = tdcfm.solve(tdcfm.presets.vneck(), callback=log)
    writer.add_figure("paths", tdcfm.plot.paths(solution))
