"""`python storm.py CELLS.npz HORIZON` solves an interval abstraction, with NumPy, SciPy and Storm.

The file holds, for each cell of an even grid that is worth keeping, its place, whether it is in the
target, and the ranges of the next state's mean and standard deviation, in cells. The lower bounds
go to CELLS.npy, and the seconds and the number of transitions are printed.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import stormpy
from scipy.special import ndtr
from stormpy import datastructures, models

SIGMAS = 4.5  # Transitions any further from the mean count as failures.
BATCH = 2000


def along_axis(means, stds):
    """The cells that each step may reach, and bounds on their probabilities: (cells, window)."""
    first = np.floor(means[:, 0] - SIGMAS * stds[:, 1]).astype(int)
    last = np.floor(means[:, 1] + SIGMAS * stds[:, 1]).astype(int)
    reached = first[:, None] + np.arange((last - first).max() + 1)

    def masses(mean):
        return [
            ndtr((reached + 1 - mean) / s) - ndtr((reached - mean) / s) for s in stds.T[..., None]
        ]

    least = np.min([*masses(means[:, :1]), *masses(means[:, 1:])], axis=0)
    most = np.max(masses(np.clip(reached + 0.5, means[:, :1], means[:, 1:])), axis=0)
    return reached, least, most


def transitions(cells, part, numbers):
    """Bounds on the steps from these cells: rows, columns, least and most. State 0 is failure."""
    (i, *down), (j, *across) = (
        along_axis(cells["means"][part, k], cells["stds"][part, k]) for k in (0, 1)
    )
    least, most = (
        (a[:, :, None] * b[:, None]).reshape(len(a), -1) for a, b in zip(down, across, strict=True)
    )
    i, j = (np.clip(k + 1, 0, size - 1) for k, size in zip((i, j), numbers.shape, strict=True))
    columns = numbers[i[:, :, None], j[:, None]].reshape(len(i), -1)
    kept = (columns > 0) & (most > 1e-8)
    failure = np.minimum((most * ~kept).sum(axis=1) + 4 * ndtr(-SIGMAS), 1)
    # Storm takes a lower bound of zero, but the columns of a row must come in order.
    columns, least, most, kept = (
        np.column_stack([np.broadcast_to(first, len(i)), rest])
        for first, rest in [(0, columns), (0, least), (failure, most), (True, kept)]
    )
    return 1 + part.start + np.nonzero(kept)[0], columns[kept], least[kept], most[kept]


def build(cells):
    places, count = cells["places"], len(cells["places"])
    numbers = np.zeros(places.max(axis=0) + 3, dtype=int)
    numbers[tuple(places.T + 1)] = 1 + np.arange(count)
    builder = datastructures.SparseMatrixBuilder[stormpy.Interval](
        rows=count + 1, columns=count + 1
    )
    builder.add_next_value(0, 0, stormpy.Interval(1, 1))
    for start in range(0, count, BATCH):
        rows, columns, least, most = (
            array.tolist() for array in transitions(cells, slice(start, start + BATCH), numbers)
        )
        builder.add_next_values(rows, columns, list(map(stormpy.Interval, least, most)))
    labels = models.StateLabeling(count + 1)
    for name, states in [("init", [0]), ("target", (1 + np.flatnonzero(cells["won"])).tolist())]:
        labels.add_label(name)
        labels.set_states(name, datastructures.BitVector(count + 1, states))
    parts = models.SparseModelComponents[stormpy.Interval](builder.build(), labels)
    return models.SparseMdp[stormpy.Interval](parts)


def main(path, horizon):
    began = time.perf_counter()
    model = build(dict(np.load(path)))
    built = time.perf_counter()
    claim = stormpy.parse_property(f'Pmin=? [F<={horizon} "target"]')
    worst = stormpy.UncertaintyResolutionMode.MINIMIZE
    result = stormpy.model_checking(model, claim, uncertainty_resolution_mode=worst)
    seconds = {"building": built - began, "solving": time.perf_counter() - built}
    np.save(Path(path).with_suffix(".npy"), np.array(result.get_value_vector())[1:])
    print(json.dumps(seconds | {"transitions": model.nr_transitions}))


if __name__ == "__main__":
    main(*sys.argv[1:])
