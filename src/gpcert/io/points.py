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
        memory = problem.states[len(problem.model.states) :]
        trim = dict(zip(memory, np.asarray(problem.trim), strict=True))
        given = {
            name: table.numbers(name)
            for name in problem.states
            if name in table or name not in trim
        }
        shapes = {column.shape for column in given.values()}
        require(len(shapes) == 1 and len(min(shapes)) == 1, "columns must be equally long lists")
        kept = np.ones(shapes.pop(), dtype=bool)
        kept[table.blank_rows] = False
        for name, column in given.items():
            if len(bad := np.flatnonzero(kept & ~np.isfinite(column))):
                raise InputError(f"{table.place(int(bad[0]), name)}: needs a finite number")
        columns = [given[name] if name in given else trim[name] for name in problem.states]
        return np.column_stack(np.broadcast_arrays(*columns))[kept]
