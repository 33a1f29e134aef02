"""With any factor within its margins on one input, the equilibrium still has a contracting core.

Derivation: docs/proofs/band.md, under "Gain margins".

With the factor k on an input, the plant gets u* + k·(u − u*), where u* is that input's value at the
equilibrium. So the equilibrium stays where it is, and the Jacobian there is affine in k.
"""

from typing import NamedTuple

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, BoolArray, frozen, require, set_array
from gpcert.model.control.controller import Controller
from gpcert.model.formula.graph import Graph
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma, is_positive_definite
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.trap import Trap
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.jacobian import scaled_jacobians

MAX_FACTOR = 100.0
MAX_RANGES = 1000


@frozen
class GainRanges:
    """For one input: from each of `factors` to the next, a norm in which the loop contracts.

    The norm of d is √(dᵀ·shape·d), in the units of `scaled_jacobians` for the core's half-widths.
    """

    factors: Array
    shapes: Array

    def __post_init__(self) -> None:
        set_array(self, "factors", (None,))
        require(1 <= len(self.factors) <= MAX_RANGES, f"there must be 1 to {MAX_RANGES} factors")
        set_array(self, "shapes", (len(self.factors) - 1, None, None))
        in_order = (np.diff(self.factors, prepend=0.0, append=MAX_FACTOR) >= 0).all()
        require(in_order and 1 in self.factors, f"factors must rise through 1 to {MAX_FACTOR:g}")


def verify_gain_margins(
    enclosure: Enclosure, core: Core | Trap, margins: Array, ranges: tuple[GainRanges, ...]
) -> None:
    """Prove each input's [low, high] of factors, given a proved core, or raise ProofError."""
    if not core.inner:
        raise ProofError("gain margins need an equilibrium that runs converge to")
    if len(ranges) != len(margins):
        raise ProofError("the gain margins have no evidence")
    for which, ((low, high), own) in enumerate(zip(margins, ranges, strict=True)):
        factors, fits = own.factors, own.shapes.shape[1:] == core.frame.metric.shape
        if not (fits and factors[0] <= low <= 1 <= high <= factors[-1]):
            raise ProofError("the gain margins could not be proved")
        jacobians = gain_jacobians(enclosure, core, which)
        if not jacobians.contract(factors[:-1], factors[1:], own.shapes).all():
            raise ProofError("the gain margins could not be proved")


class GainJacobians(NamedTuple):
    """At the factors 0 and 1, in scaled units: each is within `errors` of `middles`."""

    middles: Array
    errors: Array

    def at(self, factors: Array) -> tuple[Array, Array]:
        """The matrices, and a bound on the norm of each one's error."""
        weights = np.column_stack([1 - factors, factors])
        errors = np.tensordot(np.abs(weights), self.errors + gamma(4) * np.abs(self.middles), 1)
        return np.tensordot(weights, self.middles, 1), np.linalg.norm(errors, axis=(1, 2)) * UP

    @np.errstate(all="ignore")
    def contract(self, starts: Array, ends: Array, shapes: Array) -> BoolArray:
        """For each range of factors, whether the norm of its shape shrinks with all of them."""
        shapes = 0.5 * shapes + 0.5 * shapes.swapaxes(1, 2)
        size, passed = shapes.shape[1], is_positive_definite(shapes)
        largest = np.linalg.norm(shapes, axis=(1, 2)) * UP + TINY
        # The norm is convex in the matrix, so the two ends decide.
        for factors in (starts, ends):
            matrices, errors = self.at(factors)
            norms = np.linalg.norm(matrices, axis=(1, 2)) * UP
            decrease = shapes - matrices.swapaxes(1, 2) @ shapes @ matrices
            slack = largest * (errors * (2 * norms + errors) + gamma(2 * size + 8) * (1 + norms**2))
            passed &= is_positive_definite(decrease - 2 * slack[:, None, None] * np.eye(size))
        return passed


@frozen
class _ScaledController(Controller):
    """Input `which` becomes rest + factor·(u − rest) ± error."""

    which: int = 0
    rest: float = 0.0
    factor: float = 1.0
    error: float = 0.0

    def add_to(
        self, graph: Graph, states: list[int], memory: list[int]
    ) -> tuple[list[int], list[int]]:
        inputs, memory = super().add_to(graph, states, memory)
        nodes = [inputs[self.which], graph.uncertain(self.error)]
        bias = (1 - self.factor) * self.rest
        inputs[self.which] = graph.linear(nodes, [self.factor, 1.0], bias)
        return inputs, memory


@np.errstate(all="ignore")
def gain_jacobians(enclosure: Enclosure, core: Core | Trap, which: int) -> GainJacobians:
    """On a box with the equilibrium in its interior, for every value that the input has there."""
    center, half_widths = core.frame.center, core.frame.half_widths_upper
    radii = 2 * core.floor * half_widths + gamma(4) * np.abs(center) + TINY
    found = enclosure.over_boxes(center[None], radii)
    variable = len(enclosure.loop.model.states) + which
    low, high = float(found.low[0, variable]), float(found.high[0, variable])
    input_error = 2 * (high - low) + gamma(8) * abs(low) + TINY
    middles, errors = [], []
    for factor in (0.0, 1.0):
        scaled = scaled_loop(enclosure, which, low, factor, input_error)
        middle, error = scaled_jacobians(scaled, center, radii, half_widths)
        middles.append(middle[0])
        errors.append((np.abs(middle - middle[0]) + error).max(axis=0) * UP)
    return GainJacobians(np.array(middles), np.array(errors))


def scaled_loop(
    enclosure: Enclosure, which: int, rest: float, factor: float, error: float
) -> Enclosure:
    """The loop in which input `which` becomes rest + factor·(u − rest) ± error."""
    controller = enclosure.loop.controller
    fields = {name: getattr(controller, name) for name in Controller.__dataclass_fields__}
    return enclosure.with_controller(
        _ScaledController(**fields, which=which, rest=rest, factor=factor, error=error)
    )
