"""The file from which a run of the neural solver resumes."""

from typing import Any

import torch

from tdcfm import storage
from tdcfm.problem import Problem
from tdcfm.solvers.base import Run, Solver
from tdcfm.solvers.fbsde.learner import Learner
from tdcfm.support.processes import ProcessGroup

KIND = "checkpoint"


class Checkpoint:
    """Does nothing if the run names no file. All the processes must call its methods together."""

    def __init__(self, run: Run, problem: Problem, solver: Solver, processes: ProcessGroup) -> None:
        self.file, self.processes = run.checkpoint, processes
        job = (problem, solver, run.seed, processes.size)
        self.identity = self.file and storage.fingerprint(job)

    def write(
        self, history: list[dict[str, float]], learner: Learner, best: Learner | None
    ) -> None:
        """Keep the tasks done, the learner at work, and the best one of the earlier attempts."""
        if self.file is None:
            return
        state: dict[str, Any] = {
            "identity": self.identity,
            "history": history,
            "learner": learner.state(),
        }
        state["best"] = best and best.state()
        if self.processes.leads:
            storage.write(self.file, state, KIND)

    def read(self) -> dict[str, Any] | None:
        """What `write` kept, if the file exists."""
        file = self.file
        state: Any = storage.read(file, KIND) if file and file.exists() else None
        if (
            self.processes.gather(torch.tensor([len(state["history"]) if state else 0]))
            .diff()
            .any()
        ):
            raise ValueError(
                f"the processes see different files at {file}; put it on a shared disk"
            )
        if state and "best" not in state:
            raise ValueError(
                f"{file} is from the middle of a run of tdcfm 0.1.0, which trained in another way; "
                "finish the run with that version, or name another file to start afresh"
            )
        if state and state["identity"] != self.identity:
            raise ValueError(
                f"{file} is the checkpoint of another problem, or of other settings, seed or "
                "number of processes; repeat that run's arguments, or name another file"
            )
        return state  # type: ignore[no-any-return]
