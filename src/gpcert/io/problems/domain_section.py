"""The `[domain]` section, and the points, bounds and sets that other sections give over its states.

Each is a list over the states or a table by name, and may leave out the controller's states, which
are then at trim: the values that they have when the loop rests at its set point.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.linalg

from gpcert._base.errors import located
from gpcert._base.values import Array, BoolArray, as_array, require
from gpcert.io.schema import Keys, Numbers, as_list, depth, per_name
from gpcert.model.control.controller import Controller
from gpcert.model.dynamics import Model
from gpcert.model.loop import Loop
from gpcert.model.points import by_name
from gpcert.model.problem import require_extent
from gpcert.model.questions.reach import Region
from gpcert.model.rest import states_at_rest
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.search.trim import loop_rest

# The default range of a controller's state is widened by this share at each end. Otherwise a
# saturated input would lie exactly on the boundary of the domain.
_MARGIN = 0.1
# An ellipsoid cannot be flat. One that starts at trim has this share of the domain's width there.
_THIN = 1e-9


class SetKeys(Keys):
    box: Numbers = None
    center: Numbers = None
    shape: Numbers = None


class Space(NamedTuple):
    """Reads values over a loop's states, of which the first `plant` are the plant's.

    `rest` is the set point, followed by the trim of the controller's states.
    """

    states: tuple[str, ...]
    plant: int
    rest: Array
    domain: Box
    model: Model

    def point(self, key: str, value: Numbers) -> Array:
        """States that are left out are at rest."""
        point = self._entries(key, value, self.rest, infinite=False)
        left_out, seen = self._hidden_left_out(value, 1), self.model.measured
        if left_out and (point[seen] != self.rest[seen]).any():
            point[left_out] = states_at_rest(self.model, point[None, seen])[0, left_out]
        return point

    def points(self, key: str, value: Numbers) -> Array:
        """A row for each point. The columns of the controller's states may be left out."""
        trims = dict(zip(self.states[self.plant :], self.rest[self.plant :], strict=True))
        with located(key):
            ordered = by_name(value, self.states, trims)
        rows = as_array(key, ordered, (None, None))
        if rows.shape[1] == len(self.model.measured) < self.plant:
            rows = states_at_rest(self.model, rows)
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
            box, left_out = self.box(keys.box, Box(low, high)), self._hidden_left_out(keys.box, 2)
            return self._at_rest(box, left_out) if at_trim and left_out else box

    def regions(self, key: str, tables: object, *, at_trim: bool = False) -> tuple[Region, ...]:
        return tuple(self.region(key, table, at_trim=at_trim) for table in as_list(tables))

    def _ellipsoid(self, keys: SetKeys, at_trim: bool) -> Ellipsoid:
        shape = as_array("shape", keys.shape, (None, None))
        if shape.shape == (len(self.model.measured),) * 2 and self.model.outputs is not None:
            require(not at_trim, "a start that names only outputs must be a box")
            picks = np.eye(self.plant)[self.model.measured]
            shape = picks.T @ shape @ picks
        if shape.shape == (self.plant, self.plant):
            thin = (_THIN * self.domain.widths[self.plant :]) ** -2.0
            shape = scipy.linalg.block_diag(shape, np.diag(thin * at_trim))
        return Ellipsoid(self.point("center", keys.center), shape)

    def _at_rest(self, box: Box, hidden: list[int]) -> Box:
        """The box, with those hidden states over the values at which its outputs rest."""
        seen, (low, high) = self.model.measured, np.array([box.low, box.high])
        shares = np.random.default_rng(0).uniform(-0.5, 1.5, (200, len(seen))).clip(0, 1)
        rests = states_at_rest(self.model, low[seen] + shares * box.widths[seen])[:, hidden]
        low[hidden], high[hidden] = rests.min(axis=0), rests.max(axis=0)
        return Box(low, high)

    def _hidden_left_out(self, value: Numbers, levels: int) -> list[int]:
        given = _named(self.model, value, levels)
        hidden = np.delete(np.arange(self.plant), self.model.measured).tolist()
        return [at for at in hidden if isinstance(given, Mapping) and self.states[at] not in given]

    def _entries(self, key: str, value: Numbers, default: Array, *, infinite: bool) -> Array:
        value = _named(self.model, value, default.ndim)
        if value is None or isinstance(value, Mapping):
            return per_name(key, value, self.states, default, infinite=infinite)
        whole = depth(value) >= default.ndim and len(value) == len(self.states)
        count = len(self.states) if whole else self.plant
        given = per_name(key, value, self.states[:count], default[:count], infinite=infinite)
        return np.concatenate([given, default[count:]])


def _named(model: Model, value: Numbers, levels: int) -> Numbers:
    """A list over just the outputs, as a table by name. A full list is `levels` deep."""
    if model.outputs is None or value is None or isinstance(value, Mapping):
        return value
    entries = value if depth(value) >= levels else [value]
    return (
        dict(zip(model.outputs, entries, strict=True))
        if len(entries) == len(model.outputs)
        else value
    )


class DomainKeys(Keys):
    box: Numbers = None

    def plant_box(self, model: Model) -> Box:
        """The ranges of the plant's states, which are needed before the controller is built."""
        states, given = model.states, _named(model, self.box, 2)
        if isinstance(given, Mapping):
            given = {name: given[name] for name in states if name in given}
        elif depth(given) >= 2:
            given = given[: len(states)]
        default = np.full((len(states), 2), np.nan)
        if model.extent is not None:
            default = np.column_stack([model.extent.low, model.extent.high])
        ranges = per_name("box", given, states, default)
        require(
            not np.isnan(ranges).any(),
            "box needs a [low, high] for each state, since the model has no data to give one",
        )
        for name, (low, high), extent in zip(states, ranges, default, strict=True):
            is_constant = low == high == extent[0] == extent[1]
            require(not is_constant, f"{name!r} is constant in the data, so box needs its range")
        box = Box(*ranges.T)
        if (limits := model.saturation) is not None:
            box = Box(*np.clip(ranges.T, limits.low, limits.high))
        require_extent(states, box)
        return box

    def space(self, loop: Loop, plant: Box, named: BoolArray) -> Space:
        """`named` marks the states whose set point is given. Others rest where the loop does."""
        controller, count = loop.controller, plant.dimension
        rest, default = np.zeros(count) if controller is None else controller.setpoint, plant
        if controller is not None and (controller.memory or not named.all()):
            rest = _rest(loop, controller, plant, named)
            default = _with_memory(loop, controller, plant, rest)
        space = Space(loop.states, count, rest, default, loop.model)
        domain = space.box(self.box, default)
        domain = Box(
            np.append(plant.low, domain.low[count:]), np.append(plant.high, domain.high[count:])
        )
        require_extent(loop.states, domain)
        for at in range(count, loop.dimension):
            require(
                domain.low[at] <= rest[at] <= domain.high[at],
                f"the range of {loop.states[at]!r} must hold its trim, {rest[at]:.6g}",
            )
        return space._replace(domain=domain)


def _rest(loop: Loop, controller: Controller, plant: Box, named: BoolArray) -> Array:
    """The loop's equilibrium, with the `named` states put exactly at their set points."""
    start = np.concatenate(
        [
            np.where(named, controller.setpoint, plant.center),
            np.zeros(len(controller.law.memory)),
            np.tile(controller.feedforward, controller.delay),
        ]
    )
    rest = loop_rest(loop, start, _with_memory(loop, controller, plant, start).widths)
    rest[: plant.dimension] = np.where(
        named, controller.setpoint, np.clip(rest[: plant.dimension], plant.low, plant.high)
    )
    return rest


def _with_memory(loop: Loop, controller: Controller, plant: Box, rest: Array) -> Box:
    """The plant's box, extended by default ranges that cover the controller's states within it."""
    count, own = plant.dimension, len(controller.law.memory)
    limits = Box(*controller.limits.T)
    states = np.vstack([rest[:count], plant.sample(1000, np.random.default_rng(0))])
    trim = rest[count:]
    sent = _inputs_sent(loop, controller, states, trim)
    swing = controller.law.memory_swing(
        Box(plant.low - rest[:count], plant.high - rest[:count]),
        Box(limits.low - sent[0], limits.high - sent[0]),
    )
    lowest = np.where(np.isfinite(limits.low), limits.low, sent.min(axis=0))
    highest = np.where(np.isfinite(limits.high), limits.high, sent.max(axis=0))
    low = np.minimum(np.append(trim[:own] + swing.low, np.tile(lowest, controller.delay)), trim)
    high = np.maximum(np.append(trim[:own] + swing.high, np.tile(highest, controller.delay)), trim)
    margin = np.where(high > low, _MARGIN * (high - low), np.maximum(np.abs(trim), 1.0))
    return Box(np.append(plant.low, low - margin), np.append(plant.high, high + margin))


def _inputs_sent(loop: Loop, controller: Controller, states: Array, memory: Array) -> Array:
    """What the controller sends at each of the plant's states, before any delay."""
    points = np.hstack([states, np.tile(memory, (len(states), 1))])
    graph, rows, outputs = loop.graph
    first = loop.dimension - len(controller.queue)
    nodes = outputs[first:][: len(controller.feedforward)] or rows[states.shape[1] :]
    return np.nan_to_num(graph.evaluate(points, nodes))
