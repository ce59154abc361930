"""Problem files and point files."""

from tdcfm.files.points import read_points, read_snapshots
from tdcfm.files.problem_file import Job, read_job

__all__ = ["Job", "read_job", "read_points", "read_snapshots"]
