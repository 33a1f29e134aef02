"""Tables of points, with a column for each state."""

import numpy as np

from gpcert._base.errors import InputError, located
from gpcert._base.files import PathLike
from gpcert._base.values import Array, require
from gpcert.io.logs.table_files import read_table
from gpcert.model.problem import Problem


def read_points(path: PathLike, problem: Problem) -> Array:
    """(n, the loop's states). A controller's state that has no column is at trim."""
    with located(path):
        table = read_table(path, problem.states)
        given = {
            name: table.numbers(name)
            for name in problem.states
            if name in table or name not in problem.trims
        }
        shapes = {column.shape for column in given.values()}
        require(len(shapes) == 1 and len(min(shapes)) == 1, "columns must be equally long lists")
        kept = np.ones(shapes.pop(), dtype=bool)
        kept[table.blank_rows] = False
        for name, column in given.items():
            if len(bad := np.flatnonzero(kept & ~np.isfinite(column))):
                raise InputError(f"{table.place(int(bad[0]), name)}: needs a finite number")
        return problem.as_points({name: column[kept] for name, column in given.items()})
