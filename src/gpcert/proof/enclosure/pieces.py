"""An enclosure's error is at most the largest that the pieces of its set have about the same plane.

Derivation: docs/proofs/tubes.md, under "Pieces". One expansion over a whole tube overstates the
mean's curvature several times, and a slow loop adds that error up over many steps.
"""

import math

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled, compiled_inline
from gpcert._jit.scratch import scratch
from gpcert.proof.arithmetic.cross_section import CrossSection, covering_ellipsoid
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma, midpoint_radius
from gpcert.proof.enclosure.affine import HIGH, LOW, SLOPES
from gpcert.proof.enclosure.closed_loop import PackedLoop, Workspace, enclose

MAX_PIECES = 8
_DIVIDED_AXES = 3


@compiled
def tighten_by_pieces(
    loop: PackedLoop,
    work: Workspace,
    piece: Workspace,
    section: CrossSection,
    tolerance: float,
) -> None:
    """Tighten `work`, which encloses the cross-section. `piece` is scratch space.

    The states are center + ξ·cover with ‖ξ‖₂ ≤ 1. The cube of ξ is cut into `section.pieces` along
    each of a few axes, and one piece is place ± 1/counts.
    """
    axes, size = section.axes, len(section.axes)
    cover, sides = scratch(axes, axes), scratch(axes + axes, axes)
    counts, place, center = scratch(axes), scratch(axes), scratch(axes)
    least, most, tolerance = scratch(axes), scratch(axes), tolerance / section.pieces**2
    covering_ellipsoid(section, cover)
    total = _choose_counts(loop, work, cover, section.pieces, counts)
    for i in range(size):
        least[i], most[i], reach = 0.0, 0.0, abs(section.center[i])
        for k in range(size):
            sides[k, i], sides[size + k, i] = cover[k, i] / counts[k], 0.0
            reach += abs(cover[k, i])
        # A small box covers the rounding of the pieces' centres and sides.
        sides[size + i, i] = gamma(size + 6) * reach + TINY

    for number in range(total):
        rest, nearest = number, 0.0
        for k in range(size):
            place[k] = (2 * (rest % int(counts[k])) + 1 - counts[k]) / counts[k]
            rest //= int(counts[k])
            nearest += max(abs(place[k]) - 1 / counts[k], 0.0) ** 2
        is_clear = nearest > UP
        for i in range(size):
            center[i], reach = section.center[i], 2 * sides[size + i, i]
            for k in range(size):
                center[i], reach = center[i] + place[k] * cover[k, i], reach + abs(sides[k, i])
            is_clear |= center[i] - reach > loop.walls[1, i] or center[i] + reach < loop.walls[0, i]
        if is_clear:
            continue
        if not enclose(loop, piece, center, sides, 2 * size, 2 * size, tolerance):
            return
        for state in range(size):
            low, high = _range_on(section, work, piece, state, center, sides, place, counts)
            if not high - low < math.inf:
                return
            least[state], most[state] = min(least[state], low), max(most[state], high)

    for state in range(size):
        whole = work.error[state]
        for column in range(size, len(section.columns)):
            whole += abs(work.slope[state, column])
        middle, error = midpoint_radius(least[state], most[state])
        if error < whole:
            work.value[state] += middle
            work.error[state] = error + gamma(1) * abs(work.value[state])
            for column in range(size, len(section.columns)):
                work.slope[state, column] = 0.0


@compiled_inline
def _choose_counts(
    loop: PackedLoop, work: Workspace, cover: Array, pieces: int, counts: Array
) -> int:
    """Divide the axes that move the plant's states and inputs most. Returns how many pieces."""
    size, effects, total = len(loop.states), scratch(loop.states), 1
    for k in range(size):
        counts[k], effects[k] = 1.0, 0.0
        for variable in range(len(loop.rows)):
            form, change = work.forms[loop.rows[variable]], 0.0
            for i in range(size):
                change += form[SLOPES + i] * cover[k, i]
            effects[k] += abs(change) / (form[HIGH] - form[LOW] + TINY)
    for _ in range(min(size, _DIVIDED_AXES)):
        best = 0
        for k in range(size):
            best = k if effects[k] > effects[best] else best
        total *= pieces if counts[best] == 1 else 1
        counts[best], effects[best] = pieces, -1.0
    return total


@compiled_inline
def _range_on(
    section: CrossSection,
    work: Workspace,
    piece: Workspace,
    state: int,
    center: Array,
    sides: Array,
    place: Array,
    counts: Array,
) -> tuple[float, float]:
    """How far one state is above the whole set's plane, on the piece's part of the ellipsoid."""
    size, gradient = len(section.axes), scratch(section.axes)
    gap, error = piece.value[state] - work.value[state], piece.error[state]
    magnitude = abs(piece.value[state]) + abs(work.value[state])
    for k in range(size):
        gradient[k] = 0.0
    for i in range(size):
        shift = work.slope[state, i] * (center[i] - section.center[i])
        change = piece.slope[state, i] - work.slope[state, i]
        gap, error = gap - shift, error + abs(change) * sides[size + i, i]
        magnitude += abs(shift) + abs(change) * piece.spans[i]
        for k in range(size):
            gradient[k] += change * sides[k, i] * counts[k]
    # An input's η is not the whole set's, but a sensor's is the same noise.
    for column in range(size, len(piece.slope[state])):
        shared = work.slope[state, column] if column >= len(section.columns) else 0.0
        error += abs(piece.slope[state, column] - shared)
    above = gap + _largest(gradient, 1.0, place, counts)
    below = _largest(gradient, -1.0, place, counts) - gap
    rounding = gamma(4 * size + 16) * MAX_PIECES * size * magnitude + TINY
    error = (error + rounding) * UP
    return -below - error, above + error


@compiled_inline
def _largest(gradient: Array, sign: float, place: Array, counts: Array) -> float:
    """A bound on sign·gradient·(ξ − place), on the piece's part of the unit ball.

    There place·ξ ≤ ‖place‖, and any multiple of that inequality may be subtracted.
    """
    squares = along = 0.0
    for k in range(len(place)):
        squares, along = squares + place[k] ** 2, along + sign * gradient[k] * place[k]
    multiple = along / squares if along > 0 else 0.0
    on_cube, on_ball = 0.0, multiple * (math.sqrt(squares) * UP - squares)
    for k in range(len(place)):
        on_cube += abs(gradient[k]) / counts[k]
        on_ball += abs(sign * gradient[k] - multiple * place[k]) / counts[k]
    return min(on_cube, on_ball)
