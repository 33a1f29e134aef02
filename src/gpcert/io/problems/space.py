"""Points, bounds and sets over a loop's states, as a problem file gives them.

Each is a list over the states or a table by name, and may leave out the controller's states.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.linalg

from gpcert._base.errors import located
from gpcert._base.values import Array, as_array, require
from gpcert.io.problems.schema import Keys, Numbers, as_list, depth, per_name
from gpcert.model.points import by_name
from gpcert.model.questions.reach import Region
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid

# An ellipsoid cannot be flat, so one that starts at trim has this share of the domain's width.
_THIN = 1e-9


class SetKeys(Keys):
    box: Numbers = None
    center: Numbers = None
    shape: Numbers = None


class Space(NamedTuple):
    """`rest` is the set point, followed by the trim of the controller's states."""

    states: tuple[str, ...]
    plant: int
    rest: Array
    domain: Box

    def point(self, key: str, value: Numbers) -> Array:
        """States that are left out are at rest."""
        return self._entries(key, value, self.rest, infinite=False)

    def points(self, key: str, value: Numbers) -> Array:
        """Rows over the states, which may all leave out the controller's."""
        trims = dict(zip(self.states[self.plant :], self.rest[self.plant :], strict=True))
        with located(key):
            ordered = by_name(value, self.states, trims)
        rows = as_array(key, ordered, (None, None))
        fitting = rows.shape[1] in (self.plant, len(self.states))
        require(fitting, f"{key} needs a column for each of {', '.join(self.states[: self.plant])}")
        return np.hstack([rows, np.tile(self.rest[rows.shape[1] :], (len(rows), 1))])

    def bounds(self, key: str, value: Numbers, default: Numbers) -> Array:
        """A size for each state; `default` is for those left out."""
        defaults = np.broadcast_to(default, len(self.states))
        return self._entries(key, value, defaults, infinite=True)

    def box(self, value: Numbers, default: Box) -> Box:
        ranges = np.column_stack([default.low, default.high])
        return Box(*self._entries("box", value, ranges, infinite=True).T)

    def region(self, key: str, table: object, *, at_trim: bool = False) -> Region:
        """States that are left out are free; with `at_trim`, the controller's are at trim."""
        with located(key):
            keys = SetKeys.parse(table)
            given = keys.model_fields_set
            require(given in ({"box"}, {"center", "shape"}), "a set has box, or center and shape")
            if keys.box is None:
                return self._ellipsoid(keys, at_trim)
            low, high = np.full((2, len(self.states)), [[-np.inf], [np.inf]])
            if at_trim:
                low = np.append(self.domain.low[: self.plant], self.rest[self.plant :])
                high = np.append(self.domain.high[: self.plant], self.rest[self.plant :])
            return self.box(keys.box, Box(low, high))

    def regions(self, key: str, tables: object, *, at_trim: bool = False) -> tuple[Region, ...]:
        return tuple(self.region(key, table, at_trim=at_trim) for table in as_list(tables))

    def ellipsoid(self, key: str, table: object) -> Region:
        region = self.region(key, table)
        require(isinstance(region, Ellipsoid), f"{key} must be an ellipsoid: center and shape")
        return region

    def _ellipsoid(self, keys: SetKeys, at_trim: bool) -> Ellipsoid:
        shape = as_array("shape", keys.shape, (None, None))
        if shape.shape == (self.plant, self.plant):
            thin = (_THIN * self.domain.widths[self.plant :]) ** -2.0
            shape = scipy.linalg.block_diag(shape, np.diag(thin * at_trim))
        return Ellipsoid(self.point("center", keys.center), shape)

    def _entries(self, key: str, value: Numbers, default: Array, *, infinite: bool) -> Array:
        if value is None or isinstance(value, Mapping):
            return per_name(key, value, self.states, default, infinite=infinite)
        whole = depth(value) >= default.ndim and len(value) == len(self.states)
        count = len(self.states) if whole else self.plant
        given = per_name(key, value, self.states[:count], default[:count], infinite=infinite)
        return np.concatenate([given, default[count:]])
