"""Runs the pytest-benchmark suite of the divergence estimators, prints tables and draws them."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.test_divergence_speed import BY_BATCH, BY_DIM, EXACT_METHODS, FIELDS, METHODS

HERE = Path(__file__).parent
OUTPUTS = ("value", "gradient")
SHOWN = "3 hidden layers"  # the field whose random estimates are tabulated


class Result(NamedTuple):
    milliseconds: float
    error: float


def run_suite() -> dict[tuple, Result]:
    """The best time and the error of each (field, dim, batch, output, method)."""
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder) / "suite.json"
        command = [sys.executable, "-m", "pytest", "-q", str(HERE / "test_divergence_speed.py")]
        command += [f"--benchmark-json={record}", "--benchmark-timer=time.process_time"]
        subprocess.run([*command, "--benchmark-quiet"], check=True, stdout=sys.stderr)
        runs = json.loads(record.read_text())["benchmarks"]
    return {
        tuple(
            run["params"][name] for name in ("field", "dim", "batch", "output", "method")
        ): Result(1000 * run["stats"]["min"], run["extra_info"]["error"])
        for run in runs
    }


def print_table(head: list[str], rows: list[list[str]]) -> None:
    for row in (head, ["---"] * len(head), *rows):
        print("|", " | ".join(row), "|")
    print()


def print_tables(results: dict[tuple, Result]) -> None:
    def speed_up(*case: object) -> str:
        loop, mapped, exact = (results[*case, method].milliseconds for method in EXACT_METHODS)
        return f"{min(loop, mapped) / exact:.1f}"

    sizes = list(dict.fromkeys([*BY_DIM, *BY_BATCH]))
    print("Speed-up of Exact over the better of the loop and vmap(jacrev), value / gradient\n")
    rows = [
        [*map(str, size), *(" / ".join(speed_up(f, *size, o) for o in OUTPUTS) for f in FIELDS)]
        for size in sizes
    ]
    print_table(["Dimension", "Points", *FIELDS], rows)

    print(f"Milliseconds (relative error) of the value, {SHOWN}\n")
    sizes = [(10, 64), (10, 4096), (1000, 64)]
    rows = []
    for method in METHODS:
        row = [results[SHOWN, *size, "value", method] for size in sizes]
        form = "{:.1f}" if method in EXACT_METHODS else "{:.1f} ({:.1f})"
        rows.append([method, *(form.format(*result) for result in row)])
    print_table(["Method", *(f"d = {dim}, n = {batch}" for dim, batch in sizes)], rows)


def draw(results: dict[tuple, Result], path: Path) -> None:
    figure = Figure(figsize=(12, 12), layout="constrained")
    panels = figure.subplots(4, 4)

    def curves(ax, field: str, output: str, axis: int, quantity: str) -> None:
        sizes = (BY_DIM, BY_BATCH)[axis]
        for index, method in enumerate(METHODS):
            if quantity == "milliseconds" or method not in EXACT_METHODS:
                values = [
                    getattr(results[field, *size, output, method], quantity) for size in sizes
                ]
                style = "o-" if method in EXACT_METHODS else ".--"
                along = [size[axis] for size in sizes]
                ax.loglog(along, values, style, color=f"C{index}", markersize=4, label=method)
        ax.set_title(f"{field}: {output}", fontsize="medium")
        ax.set_xlabel(("dimension (64 points)", "points (10 dimensions)")[axis])
        ax.set_ylabel(quantity.replace("error", "relative error"))

    for row, output in enumerate(OUTPUTS):
        for column, field in enumerate(FIELDS):
            curves(panels[row, column], field, output, 0, "milliseconds")
        curves(panels[2, row], SHOWN, output, 1, "milliseconds")
        curves(panels[2, 2 + row], list(FIELDS)[-1], output, 1, "milliseconds")
        for axis in (0, 1):
            curves(panels[3, 2 * axis + row], SHOWN, output, axis, "error")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=7)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figure", type=Path, default=HERE.parent / "docs/images/divergence.png")
    options, _ = parser.parse_known_args(arguments)
    results = run_suite()
    print_tables(results)
    draw(results, options.figure)


if __name__ == "__main__":
    main()
