"""The folder in which `tdcfm solve` keeps one run."""

import re
from dataclasses import dataclass
from pathlib import Path

from tdcfm.solution import Solution
from tdcfm.solution.equilibrium import Equilibrium
from tdcfm.solution.report import GameReport, Report
from tdcfm.storage import verify, write_atomically
from tdcfm.storage.atomic import UNFINISHED

# A game's group has its number and its name after the picture's.
_PICTURE = re.compile(r"(setup|paths|training|final|density|value|velocity|speed)(-\d+-.*)?\.png")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def solution(self) -> Path:
        return self.path / "solution.safetensors"

    @property
    def report(self) -> Path:
        return self.path / "report.json"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def _checkpoints(self) -> list[Path]:
        """Those that exist: a problem with waypoints has one for each leg."""
        later = self.path.glob("checkpoint.leg*.safetensors")
        return [*self.path.glob(self.checkpoint.name), *later]

    @property
    def _claim(self) -> Path:
        """Holds the fingerprint of the job under way, until everything is written."""
        return self.path / "unfinished.txt"

    def begin(self, job: str, overwrite: bool) -> None:
        """Claim the folder for the job with this fingerprint, or carry on with that job.

        Even with `overwrite`, an earlier solution stays until the new one is ready.
        """
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"{self.path} is a file: give --out a folder")
        drafts = set(self.path.glob(f".*{UNFINISHED}"))
        cure = "choose another --out, or pass --overwrite"
        if self._claim.exists() and self._claim.read_bytes() == job.encode():
            self._check_checkpoint(overwrite)
        elif overwrite:
            self._drop_checkpoints()
        elif self._claim.exists():
            raise ValueError(
                f"{self.path} holds an unfinished run of another problem, solver or seed: "
                f"repeat its command to finish it, {cure}"
            )
        elif self.solution.exists():
            raise ValueError(f"{self.path} holds an earlier run: {cure}")
        elif set(self.path.glob("*")) - drafts:
            raise ValueError(f"{self.path} is not empty: {cure}")
        for draft in drafts:  # left by a kill
            draft.unlink(missing_ok=True)
        write_atomically(self._claim, job.encode())

    def _check_checkpoint(self, discard: bool) -> None:
        for checkpoint in self._checkpoints:
            try:
                verify(checkpoint)
            except ValueError as error:
                if not discard:
                    raise ValueError(f"{error}, or start again with --overwrite") from None
                checkpoint.unlink()

    def withdraw(self) -> None:
        """Drop the claim of a job that failed with nothing to resume from."""
        self._claim.unlink(missing_ok=True)

    def keep(self, solution: Solution | Equilibrium) -> None:
        """Write the solution. An earlier run's report and pictures go."""
        pictures = [file for file in self.path.glob("*.png") if _PICTURE.fullmatch(file.name)]
        earlier = [self.report, *pictures] if self.solution.exists() else []
        solution.save(self.solution, overwrite=True)
        for file in earlier:
            file.unlink(missing_ok=True)

    def keep_report(self, report: Report | GameReport) -> None:
        """Write the report."""
        write_atomically(self.report, report.to_json().encode())

    def finish(self) -> None:
        """Remove what only served to resume."""
        self._claim.unlink(missing_ok=True)
        self._drop_checkpoints()

    def _drop_checkpoints(self) -> None:
        for checkpoint in self._checkpoints:
            checkpoint.unlink()

    def saved_solution(self) -> Path:
        """The solution's file, where `path` is the folder or that file itself."""
        if not self.path.is_dir():
            return self.path
        if not self.solution.exists():
            cure = "repeat its `tdcfm solve`" if self._claim.exists() else "make one with solve"
            raise ValueError(f"{self.path} holds no finished run: {cure}")
        return self.solution
