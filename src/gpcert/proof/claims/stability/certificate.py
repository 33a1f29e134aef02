"""Every run of the mean from the certificate's region stays in the domain and converges.

With bounded errors or one fixed plant, it ends in the set `end` instead, and with `convergence` it
does both.
Derivation: docs/proofs/stability.md.
"""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.progress import Progress
from gpcert._base.values import Array, BoolArray, frozen, require, set_array
from gpcert.model.points import Points
from gpcert.model.problem import Problem, asked
from gpcert.model.questions.stability import StabilityQuestion, default_tolerance
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.rounding import UP
from gpcert.proof.claims.certificate import Certificate
from gpcert.proof.claims.core import Core, verify_core
from gpcert.proof.claims.stability.basin import Basin
from gpcert.proof.claims.stability.convergence import Convergence, verify_convergence
from gpcert.proof.claims.stability.demands import (
    disturbance_demands,
    plain_demands,
    settling_demands,
)
from gpcert.proof.claims.stability.gains import GainRanges, verify_gain_margins
from gpcert.proof.claims.stability.margins import (
    INWARD,
    OUTWARD,
    Ending,
    disturbed_radii,
    end_distance_upper,
    end_half_widths,
    ends_within_tolerance,
    largest_disturbance,
    largest_multiple,
    settling_radius,
)
from gpcert.proof.claims.stability.refutation import Refutation, verify_refutation
from gpcert.proof.claims.stability.starts import StartSet, starts_of
from gpcert.proof.claims.stability.trap import Trap
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.jacobian import spectral_radius
from gpcert.proof.enclosure.step import Step


@frozen
class StabilityCertificate(Certificate):
    """The starts whose mean runs provably stay in the domain and converge.

    `equilibrium` is where they go, and `spectral_radius` is that of the loop linearised there.
    `basin` is the region with its evidence. `settle_core` and `disturbance_core` are cores with the
    faster rates that suit those options, and `settle_basin` and `disturbance_basin` add cells to
    them. `convergence` shows that one fixed plant's runs converge to a point. `gain_margins` has a
    [low, high] for each input: the factors on its deviation from rest with which the resting point
    still attracts. Their evidence is in `gain_ranges`, or in `convergence`. `refutation` is the
    evidence for a verdict of "refuted".
    """

    section: ClassVar[str] = "stability"
    equilibrium: Array | None = None
    spectral_radius: float | None = None
    basin: Basin | None = None
    settle_core: Core | None = None
    disturbance_core: Core | None = None
    gain_margins: Array | None = None
    gain_ranges: tuple[GainRanges, ...] = ()
    refutation: Refutation | None = None
    settle_basin: Basin | None = None
    disturbance_basin: Basin | None = None
    convergence: Convergence | None = None

    def __post_init__(self) -> None:
        asked(self.problem.stability, "stability")
        size = len(self.problem.states)
        if self.equilibrium is not None:
            set_array(self, "equilibrium", (size,))
        if self.gain_margins is not None:
            set_array(self, "gain_margins", (len(self.problem.model.inputs), 2))
            require(self.basin, "only a proved result has gain margins")
            require(self.equilibrium is not None, "gain margins need an equilibrium")
        require(
            (self.equilibrium is None) == (self.spectral_radius is None),
            "the equilibrium needs its spectral radius",
        )
        for core in self.cores:
            require(core.frame.dimension == size, "a core must span the loop's states")
        if self.convergence is not None:
            require(self.basin, "only a proved result has runs that converge")
            require(self.convergence.rest.dimension == size, "`rest` must span the loop's states")
        require(self.question.settle or not self.settle_basin, "it was not asked for `settle`")
        is_asked = self.question.disturbance is not None
        require(is_asked or not self.disturbance_basin, "it was not asked for `disturbance`")

    @property
    def question(self) -> StabilityQuestion:
        """What `[stability]` asks."""
        return asked(self.problem.stability, "stability")

    @property
    def cores(self) -> list[Core | Trap]:
        """The main core, then those for `settle` and `disturbance`."""
        basins = self.basin, self.settle_basin, self.disturbance_basin
        cores = *(basin.core for basin in basins if basin), self.settle_core, self.disturbance_core
        return [core for core in cores if core is not None]

    @property
    def converges(self) -> bool:
        """Whether runs are proved to converge to a point, and not only to end in a set."""
        return bool(self.basin and (self.basin.core.inner or self.convergence))

    @property
    def volume(self) -> float:
        """A lower bound on the volume of the proved region, in the states' units."""
        return self.basin.volume_lower if self.basin else 0.0

    @property
    def offset(self) -> Array | None:
        """The equilibrium less the target."""
        return None if self.equilibrium is None else self.equilibrium - self.question.target

    @property
    def core(self) -> Ellipsoid | None:
        """An ellipsoid that every run enters. Runs never leave it, unless it is a `Trap`."""
        return _ellipsoid(self.basin.core, self.basin.core.radius * INWARD) if self.basin else None

    @property
    def ending(self) -> Ending | None:
        """Where runs end, unless they all converge to the equilibrium."""
        if self.basin is None or self.basin.core.inner:
            return None
        return ending_of(self.basin.core, self.convergence)

    @property
    def end(self) -> Ellipsoid | None:
        """With bounded errors or one fixed plant: the set that holds every run in the end."""
        return self.ending and _around(self.ending)

    @property
    def end_within(self) -> Array | None:
        """For each state, how far from the target `end` reaches."""
        return (
            None if self.ending is None else end_distance_upper(self.ending, self.question.target)
        )

    @property
    def end_half_widths(self) -> Array | None:
        """For each state, how far from the equilibrium runs may end."""
        return None if self.ending is None else end_half_widths(self.ending)

    @property
    def settling(self) -> StartSet | None:
        """The starts that are proved to meet `settle`."""
        core, basin, settle = self.settle_core, self.settle_basin, self.question.settle
        ellipsoid = None
        if core and settle:
            ellipsoid = _ellipsoid(core, settling_radius(core, settle) * INWARD)
        if basin and not ellipsoid:
            ellipsoid = _ellipsoid(basin.core, basin.core.radius * INWARD)
        return starts_of(ellipsoid, basin.cells if basin else None)

    @property
    def disturbed(self) -> tuple[StartSet | None, Ellipsoid | None]:
        """Under `disturbance`: the starts whose runs stay in the domain, and where they end."""
        starts, ending = self._disturbed()
        return starts, ending and _around(ending)

    @property
    def disturbed_half_widths(self) -> Array | None:
        """Under `disturbance`: for each state, how far from the equilibrium runs may end."""
        ending = self._disturbed()[1]
        return None if ending is None else end_half_widths(ending)

    def _disturbed(self) -> tuple[StartSet | None, Ending | None]:
        core, basin, bounds = (
            self.disturbance_core,
            self.disturbance_basin,
            self.question.disturbance,
        )
        start = ending = None
        if core and bounds is not None and (radii := disturbed_radii(core, bounds)):
            start, ending = (
                _ellipsoid(core, radii[0] * INWARD),
                Ending(core.frame, max(radii[1], 1e-12)),
            )
        if basin and basin.cells.accepted.any():
            # The ellipsoid's runs end where the cells' do, if they too enter the cells' core.
            if not (ending and _level_of(ending, basin.core) <= basin.core.radius):
                start = None
            ending = Ending(basin.core.frame, max(basin.core.floor, 1e-12))
        return starts_of(start, basin.cells if basin else None), ending

    @property
    def largest_multiple(self) -> float:
        """How many times the largest bounds of `disturbance`, held constant, a core withstands."""
        core, bounds = self.disturbance_core, self.question.disturbance
        return 0.0 if core is None or bounds is None else largest_multiple(core, bounds.max(axis=0))

    @property
    def largest_disturbance(self) -> Array | None:
        """For each state, what every step may add without taking a run out of `core`."""
        core = self.basin.core if self.basin else None
        return largest_disturbance(core) if isinstance(core, Core) else None

    def contains(self, points: Points) -> BoolArray:
        checked = self.problem.as_points(points)
        return self.basin.contains(checked) if self.basin else np.zeros(len(checked), bool)

    def verify(self, progress: Progress | None = None) -> None:
        problem, basin = self.problem, self.basin
        if (self.verdict == "proved") != (basin is not None) or (basin is None and self.cores):
            raise ProofError("the verdict does not match what is stored")
        if self.verdict == "unknown":
            return
        enclosure = Enclosure(problem.loop, problem.domain)
        _verify_equilibrium(enclosure, self)
        if basin is None:
            # One fixed plant may have an equilibrium that the mean lacks.
            if self.refutation is None or problem.is_about_fixed_plant:
                raise ProofError("a stable equilibrium near the target could not be ruled out")
            verify_refutation(enclosure, tolerance_box(problem, self.question), self.refutation)
            return
        step = Step(problem, basin.uncertainty, enclosure)
        self._verify_cores(step, basin.core)
        basin.verify(step, plain_demands(problem.domain), progress)
        if self.convergence is not None:
            verify_convergence(step, basin.core, self.convergence, self.gain_margins)
        elif self.gain_margins is not None:
            verify_gain_margins(enclosure, basin.core, self.gain_margins, self.gain_ranges)
        if (own := self.settle_basin) and (settle := self.question.settle):
            own.verify(step, settling_demands(problem.domain, own.core, settle), progress)
        if (own := self.disturbance_basin) and (bounds := self.question.disturbance) is not None:
            own.verify(step, disturbance_demands(problem.domain, own.core, bounds), progress)

    def _verify_cores(self, step: Step, main: Core | Trap) -> None:
        """How they lie, and all that the options' own cores say. Each basin proves its core."""
        for core in self.cores:
            if not np.all(core.frame.center == self.equilibrium):
                raise ProofError("a core is not centred on the stated equilibrium")
            is_disturbed = self.disturbance_basin and core is self.disturbance_basin.core
            if step.is_uncertain if core.inner else not (step.is_uncertain or is_disturbed):
                raise ProofError("a core does not prove the kind of convergence that is claimed")
        if not is_on_target(self.problem, self.question, main):
            raise ProofError("the equilibrium is not within tolerance of the target")
        if self.ending and not ends_within_tolerance(self.ending, self.question):
            raise ProofError("runs are not proved to end within tolerance of the target")
        for own in filter(None, (self.settle_core, self.disturbance_core)):
            verify_core(step, own)
        for core in self.cores[1:]:
            if core.inner and not _level_of(core, main) <= main.radius:
                raise ProofError("two cores may hold different equilibria")


def ending_of(core: Core | Trap, convergence: Convergence | None) -> Ending:
    if convergence is None:
        return Ending(core.frame, core.floor, core.inner)
    return Ending(convergence.rest, 1.0)


def tolerance_of(problem: Problem, question: StabilityQuestion) -> Array:
    if question.tolerance is None:
        return default_tolerance(problem.domain, len(problem.model.states))
    return question.tolerance


def is_on_target(problem: Problem, question: StabilityQuestion, core: Core | Trap) -> bool:
    """Whether the core's equilibrium is certainly within tolerance of the target."""
    error = core.floor * core.frame.half_widths_upper if core.inner else 0.0
    distance = (np.abs(core.frame.center - question.target) + error) * UP
    return bool((distance <= tolerance_of(problem, question)).all())


def tolerance_box(problem: Problem, question: StabilityQuestion) -> Box:
    """A box that holds every state of the domain within tolerance of the target."""
    tolerance, domain = tolerance_of(problem, question), problem.domain
    low = np.maximum(np.nextafter(question.target - tolerance, -np.inf), domain.low)
    high = np.minimum(np.nextafter(question.target + tolerance, np.inf), domain.high)
    return Box(low, high)


def _verify_equilibrium(enclosure: Enclosure, certificate: StabilityCertificate) -> None:
    """The equilibrium and its spectral radius are computed figures, so they are only compared."""
    if certificate.equilibrium is None or certificate.spectral_radius is None:
        return
    step, widths = enclosure.at(certificate.equilibrium[None]), enclosure.domain.widths
    # Only rounding is allowed for: bounded errors would excuse any point that they can hold still.
    rounding, controller = step.error[0], certificate.problem.controller
    if controller is not None and controller.has_errors:
        exact = enclosure.with_controller(replace(controller, sensor_error=None, input_error=None))
        rounding = exact.at(certificate.equilibrium[None]).error[0]
    residual, allowed = step.value[0] - certificate.equilibrium, 1e-6 * widths + rounding
    if not (np.isfinite(allowed) & (np.abs(residual) <= allowed)).all():
        raise ProofError("the stated equilibrium is not one")
    if certificate.basin is not None and not certificate.basin.core.inner:
        # A slow loop barely moves even far from its equilibrium. Newton's step says how far.
        slopes = np.eye(len(widths)) - step.slope[0] * widths / widths[:, None]
        if not (np.abs(np.linalg.solve(slopes, residual / widths)) <= 1e-3).all():
            raise ProofError("the stated equilibrium is not one")
    if not np.isclose(
        spectral_radius(step.slope[0], widths), certificate.spectral_radius, atol=1e-3
    ):
        raise ProofError("the stated spectral radius is not the equilibrium's")


def _ellipsoid(core: Core | Trap | Ending, radius: float) -> Ellipsoid | None:
    return core.frame.ellipsoid(radius) if radius > 1e-100 else None


def _around(ending: Ending) -> Ellipsoid | None:
    return _ellipsoid(ending, ending.floor * ending.frame.ellipsoid_slack * OUTWARD)


def _level_of(ending: Core | Trap | Ending, core: Core | Trap) -> float:
    """An upper bound on the core's V where those runs end. The two have the same centre."""
    return float(core.frame.reach_upper(ending.frame) * ending.floor * OUTWARD * UP)
