"""One backward step gives each tile nodal values whose interpolant lies below E w(x⁺).

That holds for every move of the mean, and every variance, that the tile allows.
The function w is zero outside the domain and lies in [floor − ½, floor + 1]. An upper bound is
found as a lower bound on its negative, with a floor of −1. See docs/proofs/grid.md.
"""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled, compiled_inline, entry_point
from gpcert._jit.ranges import MAX_TEAM_SIZE, team_barrier, team_position
from gpcert._jit.short_rows import MIX_WIDTH, mix_rows
from gpcert.proof.claims.grid.mesh import NODES
from gpcert.proof.claims.grid.step import DECAY, FIRST, RATIO, WEIGHT, PackedGridStep

# A node's role: the question's sets leave its value alone, raise it to floor + 1, or cap it at the
# floor.
FREE, RAISED, CAPPED = range(3)
# Columns of a tile's summary: its values' range, the most that the last sweep lowered and raised a
# node, and whether that sweep did more than give it a constant.
LEAST, MOST, FALL, RISE, WORK = range(5)


class GridFunction(NamedTuple):
    """A function on the planar grid."""

    values: Array  # by rows, and followed by MIX_WIDTH spare numbers
    summary: Array  # (tiles along axis 0, tiles along axis 1, 5)


class SweepRules(NamedTuple):
    floor: float  # the least that the true function can be
    flat: float  # a variation that is not worth resolving
    tails: float  # what the mass outside a window can cost


class TileScratch(NamedTuple):
    halfway: Array  # blurred along axis 0 only, and transposed
    fields: Array  # the blurred function and its five derivatives, transposed
    # These two have a row for each of the threads that share a tile.
    weights: Array
    row_sums: Array  # the MIX_WIDTH results of one call of `mix_rows`
    nodes: Array


def new_scratch(step: PackedGridStep) -> TileScratch:
    tiles = step.tiles[step.tiles["usable"]]
    stride, columns = _padded(tiles["points"][:, 0]), tiles["points"][:, 1]
    span = _padded(NODES * (tiles["read"]["stop"] - tiles["read"]["start"])[:, 1])
    sizes = (3 * stride * span, 6 * stride * columns + MIX_WIDTH)
    halfway, fields = (np.zeros(size.max(initial=0)) for size in sizes)
    weights, row_sums = (
        np.zeros((MAX_TEAM_SIZE, size)) for size in (columns.max(initial=0), MIX_WIDTH)
    )
    return TileScratch(halfway, fields, weights, row_sums, np.zeros(NODES**2))


@compiled_inline
def _padded(count):  # type: ignore[no-untyped-def]
    return (count + MIX_WIDTH - 1) // MIX_WIDTH * MIX_WIDTH


@entry_point
def step_tiles(
    step: PackedGridStep,
    rules: SweepRules,
    roles: np.ndarray,
    old: GridFunction,
    new: GridFunction,
    onward: Array,
    scratch: TileScratch,
    start: int,
    stop: int,
) -> None:
    """Replace `onward` by the bound on E old(x⁺), and `new` by that with the roles applied."""
    for number in range(start, stop):
        tile, margin = step.tiles[number], 0.0
        least = most = rules.floor
        if not tile["unbounded"]:
            least, most = _range(old.summary, tile["reached"])
        constant = max(least - rules.tails, rules.floor)
        worthwhile = tile["usable"] and most - constant > rules.flat
        if worthwhile:
            stride = _blur(step, tile, old.values, onward.shape[1], scratch)
            team_barrier()
            _subtract_loss(step.losses[number], scratch.fields, stride * tile["points"][1])
            team_barrier()
            if step.moves.shape[1]:
                _take_worst_move(step.moves[number], scratch.fields, stride, tile["points"][1])
            _sum_at_nodes(step.sums[number], tile, stride, scratch)
            team_barrier()
            least, most = _range(old.summary, tile["read"])
            margin = tile["margin"] * max(-least, most) + rules.tails
        if team_position()[0] == 0:
            if not (worthwhile and _finish(scratch.nodes, margin, constant, rules)):
                for node in range(NODES * NODES):
                    scratch.nodes[node] = constant
            elif step.moves.shape[1]:
                _fill_troughs(scratch.nodes, rules.floor)
            down, across = divmod(number, new.summary.shape[1])
            _store(scratch.nodes, down, across, roles, rules.floor, new, onward)
            new.summary[down, across, WORK] = worthwhile
        team_barrier()


@compiled
def _range(summary: Array, window: np.void) -> tuple[float, float]:
    least, most = (0.0, 0.0) if window["outside"] else (np.inf, -np.inf)
    for down in range(window["start"][0], window["stop"][0]):
        for across in range(window["start"][1], window["stop"][1]):
            least = min(least, summary[down, across, LEAST])
            most = max(most, summary[down, across, MOST])
    return least, most


@compiled_inline
def _blur(
    step: PackedGridStep, tile: np.void, values: Array, width: int, scratch: TileScratch
) -> int:
    """Fill the fields in the order Γ, Γ₀, Γ₀₀, Γ₁, Γ₀₁, Γ₁₁, and return their rows' stride."""
    first, count, at, weights = step.blur
    member, members = team_position()
    halfway, row_sums = scratch.halfway, scratch.row_sums[member]
    top, left, rows, columns = tile["row"][0], tile["row"][1], tile["points"][0], tile["points"][1]
    begin, stride = first[left], _padded(rows)
    span = _padded(first[left + columns - 1] + count[left + columns - 1] - begin)
    for order in range(3):
        for column in range(0, span, MIX_WIDTH):
            for point in range(member, rows, members):
                line = top + point
                source = first[line] * width + begin + column
                mix_rows(row_sums, 0, weights[order], at[line], count[line], values, source, width)
                target = (order * span + column) * stride + point
                for k in range(MIX_WIDTH):
                    halfway[np.uint64(target + k * stride)] = row_sums[k]
    team_barrier()
    field = 0
    for order in range(3):
        own = weights[order]
        for earlier in range(3 - order):
            for line in range(left + member, left + columns, members):
                target = (field * columns + line - left) * stride
                source = (earlier * span + first[line] - begin) * stride
                for start in range(source, source + stride, MIX_WIDTH):
                    mix_rows(
                        scratch.fields, target, own, at[line], count[line], halfway, start, stride
                    )
                    target += MIX_WIDTH
            field += 1
    return stride


@compiled_inline
def _subtract_loss(c: Array, fields: Array, size: int) -> None:
    value, g0, h00 = fields[:size], fields[size:], fields[2 * size :]
    g1, h01, h11 = fields[3 * size :], fields[4 * size :], fields[5 * size :]
    a00, a01, a11, b00, b01, b11 = c[0], c[1], c[2], c[3], c[4], c[5]
    r00, r01, r11, heat0, heat1, drift0, drift1 = c[6], c[7], c[8], c[9], c[10], c[11], c[12]
    member, members = team_position()
    for k in range(member, size, members):
        loss = max(a00 * h00[k] + a01 * h01[k] + a11 * h11[k], 0.0)
        loss += max(b00 * h00[k] + b01 * h01[k] + b11 * h11[k], 0.0)
        loss += r00 * abs(h00[k]) + r01 * abs(h01[k]) + r11 * abs(h11[k])
        loss += heat0 * max(h00[k], 0.0) + heat1 * max(h11[k], 0.0)
        value[k] -= loss + drift0 * abs(g0[k]) + drift1 * abs(g1[k])


@compiled_inline
def _take_worst_move(boxes: Array, fields: Array, stride: int, columns: int) -> None:
    """Replace the first field by the least of its interpolant over the boxes about each point.

    The points within a box's reach of the lattice's rim are left with no meaning.
    """
    (member, members), size = team_position(), stride * columns
    worst, original, halfway = fields[:size], fields[size : 2 * size], fields[2 * size : 3 * size]
    for k in range(member, size, members):
        original[k] = worst[k]
    for box in range(len(boxes)):
        for k in range(member, size, members):
            halfway[k] = original[k]
        _erode(fields, size, 1, halfway, stride, boxes[box, 1])
        _erode(fields, size, 2, worst, 1, boxes[box, 0])


@compiled_inline
def _erode(fields: Array, size: int, field: int, target: Array, gap: int, radius: float) -> None:
    """Lower `target` to the least of a field within `radius` points, which lie `gap` apart."""
    (member, members), whole = team_position(), int(radius)
    rim, part, width = (whole + 1) * gap, radius - whole, 2 * whole + 1
    team_barrier()
    # Fields 3 and 4 take turns to hold the least of `span` points, which doubles each time.
    span, spanned = 1, field
    while 2 * span <= width:
        following = 4 if spanned == 3 else 3
        left, right = fields[spanned * size :], fields[spanned * size + span * gap :]
        least = fields[following * size :]
        for k in range(member, size - span * gap, members):
            least[k] = min(left[k], right[k])
        span, spanned = 2 * span, following
        team_barrier()
    inner, source = target[rim : size - rim], fields[field * size :]
    for side in range(2):
        block = fields[spanned * size + (1 + side * (width - span)) * gap :]
        near, far = source[gap + side * (2 * rim - 2 * gap) :], source[side * 2 * rim :]
        for k in range(member, len(inner), members):
            inner[k] = min(inner[k], min(block[k], near[k] + part * (far[k] - near[k])))
    team_barrier()


@compiled_inline
def _sum_at_nodes(sums: Array, tile: np.void, stride: int, scratch: TileScratch) -> None:
    (member, members), rows, columns = team_position(), tile["taps"][0], tile["taps"][1]
    weights, row_sums = scratch.weights[member], scratch.row_sums[member]
    for node in range(member, NODES * NODES, members):
        weight, ratio, decay = sums[node, 1, WEIGHT], sums[node, 1, RATIO], sums[node, 1, DECAY]
        for tap in range(columns):
            weights[tap] = weight
            weight, ratio = weight * ratio, ratio * decay
        weight, ratio, decay = sums[node, 0, WEIGHT], sums[node, 0, RATIO], sums[node, 0, DECAY]
        source, total = int(sums[node, 1, FIRST]) * stride + int(sums[node, 0, FIRST]), 0.0
        for done in range(0, rows, MIX_WIDTH):
            mix_rows(row_sums, 0, weights, 0, columns, scratch.fields, source + done, stride)
            for k in range(min(MIX_WIDTH, rows - done)):
                total += weight * row_sums[k]
                weight, ratio = weight * ratio, ratio * decay
        scratch.nodes[node] = total


@compiled_inline
def _finish(nodes: Array, margin: float, constant: float, rules: SweepRules) -> bool:
    """Take off the margin. False if the constant bound is the better, or there is a NaN."""
    in_range, gains = True, False
    for node in range(NODES * NODES):
        value = nodes[node] - margin
        in_range &= value >= rules.floor - 0.5
        gains |= value > constant + rules.flat
        nodes[node] = min(value, rules.floor + 1)
    return in_range and gains


@compiled_inline
def _fill_troughs(nodes: Array, floor: float) -> None:
    """Raise a node to the floor if no cell around it has a corner above the floor."""
    for node in range(NODES * NODES):
        if nodes[node] < floor:
            (i, j), highest = divmod(node, NODES), floor
            for row in range(max(i - 1, 0), min(i + 2, NODES)):
                for column in range(max(j - 1, 0), min(j + 2, NODES)):
                    highest = max(highest, nodes[row * NODES + column])
            if highest <= floor:
                nodes[node] = floor


@compiled_inline
def _store(
    nodes: Array,
    down: int,
    across: int,
    roles: np.ndarray,
    floor: float,
    new: GridFunction,
    onward: Array,
) -> None:
    least, most, fall, rise = np.inf, -np.inf, 0.0, 0.0
    for node in range(NODES * NODES):
        i, j = np.uint64(down * NODES + node // NODES), np.uint64(across * NODES + node % NODES)
        value = nodes[node]
        fall, rise = max(fall, onward[i, j] - value), max(rise, value - onward[i, j])
        onward[i, j] = value
        if roles[i, j] != FREE:
            value = floor + 1 if roles[i, j] == RAISED else min(value, floor)
        new.values[i * np.uint64(onward.shape[1]) + j] = value
        least, most = min(least, value), max(most, value)
    summary = new.summary[down, across]
    summary[LEAST], summary[MOST], summary[FALL], summary[RISE] = least, most, fall, rise
