"""The grid beside Storm, on the pendulum's chance of entering its target within 100 steps.

Storm is given every advantage. Its abstraction keeps only the cells that the grid's upper bound
leaves a chance, and takes each cell's ranges from its corners alone, which proves nothing.
"""

import os
import time
from dataclasses import replace

import numpy as np

import gpcert
from benchmarks import reach
from benchmarks.harness import ROOT, print_table, scratch, time_python
from gpcert.app.demos.plants import PLANTS

CELL_SIZES = (1.0, 0.7)  # in standard deviations of the noise


def abstraction(result, sides):
    """What `storm.py` reads."""
    problem = result.problem
    places = np.indices(np.rint(problem.domain.widths / sides).astype(int)).reshape(2, -1).T
    places = places[result.stored_bounds(problem.domain.low + (places + 0.5) * sides)[2] > 0.05]
    corners = [problem.domain.low + (places + up) * sides for up in np.ndindex(2, 2)]
    means, stds = np.swapaxes([problem.predict(corner) for corner in corners], 0, 1)
    means, stds = (
        np.stack([each.min(axis=0), each.max(axis=0)], axis=-1)
        for each in ((means - problem.domain.low) / sides, stds / sides)
    )
    won = np.all([problem.reach.target.contains(corner) for corner in corners], axis=0)
    return {"places": places, "means": means, "stds": stds, "won": won}


def rows(python):
    problem = PLANTS["pendulum"].problem()
    problem = replace(problem, reach=replace(problem.reach, when="within", method="grid"))
    reach.warm_up(problem)
    began = time.perf_counter()
    result = gpcert.reach(problem)
    seconds = time.perf_counter() - began
    counts = " × ".join(map(str, result.grid.mesh.cell_counts))
    yield "gpcert", counts, "", f"{reach.share(result):.1%}", "", seconds, ""

    points, probabilities = reach.truth(problem)
    wanted, domain = problem.reach.probability, problem.domain
    for size in CELL_SIZES:
        counts = np.rint(domain.widths / (size * problem.model.noise_std)).astype(int)
        sides, path = domain.widths / counts, scratch("cells.npz")
        np.savez(path, **(cells := abstraction(result, sides)))
        script = ROOT / "benchmarks" / "wide" / "storm.py"
        timing = time_python(script, path, int(problem.reach.horizon), python=python)
        lower, found = np.zeros(counts), timing.json()
        lower[tuple(cells["places"].T)] = np.load(path.with_suffix(".npy"))
        proved = lower[tuple(((points - domain.low) // sides).astype(int).T)] >= wanted
        share = f"{proved.sum() / (probabilities >= wanted).sum():.1%}"
        sizes = " × ".join(map(str, counts)), f"{found['transitions']:,}"
        yield "Storm", *sizes, share, found["building"], found["solving"], timing.peak_gb


def main() -> None:
    if python := os.environ.get("STORM_PYTHON"):
        header = ["Tool", "Cells", "Transitions", "Share", "Building, s", "Solving, s", "GB"]
        print_table("Beside an interval abstraction in Storm", header, rows(python))
