"""What analyses return. A certificate is proved; an estimate is not, and is another type."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from gpcert._base import archive
from gpcert._base.files import PathLike
from gpcert._base.values import frozen
from gpcert._base.wording import plain
from gpcert.model.dynamics import CHECKS, Finding
from gpcert.model.points import Points
from gpcert.model.problem import Problem
from gpcert.proof.claims.certificate import Certificate
from gpcert.results.conditions import (
    SAMPLED_INSTANTS,
    controller_conditions,
    model_conditions,
    noise_limit_conditions,
    sensor_conditions,
    trim_conditions,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

REDRAWN_READING = "About the GP model drawn afresh at each step, not about one fixed plant."
_EXACT_PLANE = (
    "An earlier gpcert fitted this model, and its fitted plane was taken as exact, so no error of "
    "that fit is covered. Fit the log again for a claim about the rig."
)


@frozen
class Result(ABC):
    """An answer to the question in one `section` of a problem, with the whole of that `problem`.

    >>> print(result.describe())
    >>> result.save("result.gpcert")
    """

    section: ClassVar[str]
    problem: Problem

    @abstractmethod
    def headline(self) -> str:
        """The answer in one line of plain words."""

    @abstractmethod
    def details(self) -> list[str]:
        """What was found, in the user's units, and what limited it: a sentence or two each."""

    @abstractmethod
    def figures(self) -> dict[str, Any]:
        """This kind of result's own keys of the JSON summary. Values may be arrays."""

    @property
    def exit_status(self) -> int:
        """The command's exit status: 1 if a claim is refuted or unknown, and otherwise 0."""
        return 0

    def reading(self) -> str:
        """Which model the answer is about."""
        problem = self.problem
        if not problem.model.learned and problem.model.extent is None:
            return "About the stated dynamics, which have no learned part."
        if not problem.model.learned:
            return (
                "About a model made from a log, with no GP. Its numbers are taken as exact, so "
                "no error of the fit is covered."
            )
        if problem.uncertainty == "fixed":
            return (
                "About one fixed, unknown plant, the rig: it holds with posterior probability "
                f"{problem.confidence}, if the GP prior is right."
            )
        return REDRAWN_READING

    def overridden_checks(self) -> list[str]:
        """The failed model checks that would otherwise have stopped this analysis."""
        overridden = {finding.name for finding in self.problem.model.findings if finding.overridden}
        return [name for name in CHECKS if name in overridden]

    def warnings(self) -> list[str]:
        """What is printed straight after the answer."""
        if not (names := self.overridden_checks()):
            return []
        return [
            f"WARNING: the model failed a blocking check ({', '.join(names)}), which was "
            "overridden. This result may be false of the real plant."
        ]

    def conditions(self) -> list[str]:
        """What else the answer takes for granted."""
        lines = [*model_conditions(self.problem.model), *controller_conditions(self.problem)]
        if self._includes_sensor_noise():
            is_proof = isinstance(self, Certificate)
            lines += sensor_conditions(self.problem, is_proof=is_proof)
            lines += noise_limit_conditions(self.problem) if is_proof else []
        lines += [*self._start_conditions(), SAMPLED_INSTANTS]
        return [*lines, _EXACT_PLANE] if self.problem.model.plane_taken_as_exact else lines

    def _includes_sensor_noise(self) -> bool:
        return self.section != "stability"

    def _start_conditions(self) -> list[str]:
        return trim_conditions(self.problem)

    def findings(self) -> list[str]:
        """The model checks that failed, but for one that only found the model's sensor noise."""
        model = self.problem.model
        failed = [finding for finding in model.findings if not finding.passed]
        if np.any(model.sensor_std):
            failed = [finding for finding in failed if not _is_only_sensor_noise(finding)]
        return [f"Model check {finding.name}: {finding.message}" for finding in failed]

    def rig_details(self) -> list[str]:
        """What a result about the rig adds to `details`."""
        return []

    def describe(self) -> str:
        """The text that the command prints: the answer, its conditions and its details."""
        lines = [*self.warnings(), self.reading(), *self.conditions()]
        lines += [*self.details(), *self.rig_details(), *self.findings()]
        return "\n  ".join([f"{self.section}: {self.headline()}", *lines])

    def summary(self) -> dict[str, Any]:
        """The result as plain JSON data. A number that is not finite becomes None."""
        common = {
            "states": self.problem.states,
            "trim": self.problem.trims,
            "overridden_checks": self.overridden_checks(),
            "warnings": self.warnings(),
            "reading": self.reading(),
            "conditions": self.conditions(),
            "findings": self.findings(),
        }
        return plain(self.figures() | common)

    def save(self, path: PathLike) -> None:
        """Write the result and its problem to one file, which `gpcert.load` opens."""
        archive.write(path, self)

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        states: Sequence[str] | str | None = None,
        at: Mapping[str, float] | None = None,
    ) -> "Axes":
        """Draw the result on `ax`, or on a new figure.

        `states` names the pair of states to draw, or the one for a density. `at` gives values of
        the others, which by default are at the equilibrium or the target.

        >>> result.plot(states=["angle", "speed"], at={"current": 0.0})
        """
        from gpcert.report.plotting import draw
        from gpcert.report.views import one_chart
        from gpcert.results.exhibits import exhibits

        return draw(one_chart(exhibits(self)[0], self.problem.states, states, at), ax)

    def to_frame(self) -> "DataFrame":
        """The result as a pandas table.

        A region has a row for each point of a grid over the domain, `propagate` has one for each
        step, and `invariant` and `stationary` have one for each state.
        """
        from gpcert.report.frames import frame

        return frame(self.section, self)

    def _repr_html_(self) -> str:
        from gpcert.results.page import notebook_html

        return notebook_html(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {textwrap.shorten(self.headline(), 160)}>"


def _is_only_sensor_noise(finding: Finding) -> bool:
    """A finding keeps only its text, which has a sentence for each correlation that it found."""
    found, explained = map(finding.message.count, (" have correlation ", "Probably sensor noise"))
    return finding.name == "residual_correlation" and 0 < found == explained


@frozen
class Shortfall:
    """What keeps a claim about the rig from being proved, as judged by simulation."""

    cause: Literal["controller", "log", "proof"]
    explanation: str


@frozen
class CertifiedResult(Result, Certificate):
    """A certificate, put into words. `reason` is the claim, or says why nothing is proved.

    A result about the rig holds the best-fit model's answer to the same question, in `nominal`.
    If its verdict is unknown, `shortfall` says whether the controller, the log or the proof is.
    """

    reason: str
    nominal: "CertifiedResult | None" = field(default=None, kw_only=True)
    shortfall: Shortfall | None = field(default=None, kw_only=True)

    def rig_details(self) -> list[str]:
        lines = [self.shortfall.explanation] if self.shortfall else []
        if self.problem.is_about_fixed_plant:
            from gpcert.estimate.coverage import unlogged_sentences

            lines += unlogged_sentences(self.problem)
        if (nominal := self.nominal) is not None:
            volume = nominal.figures().get("volume")
            size = f", with volume {volume:.4g}" if volume else ""
            lines.append(f"For the best-fit model alone, not the rig: {nominal.verdict}{size}.")
        return lines

    def headline(self) -> str:
        return f"{self.verdict}. {self.reason}"

    def claim(self) -> str:
        """What a verdict other than `unknown` asserts, in words that no saved file can choose."""
        return self.reason

    def proved_details(self) -> list[str]:
        """What `check` proves besides the claim: `details`, less estimates and stored remarks."""
        return []

    def query(self, points: Points) -> dict[str, np.ndarray]:
        """The columns that `gpcert query` prints. `inside` is 1 for a proved point, else 0."""
        return {"inside": self.contains(points).astype(np.int64)}

    def summary(self) -> dict[str, Any]:
        summary = {"verdict": self.verdict, "reason": self.reason} | super().summary()
        if self.problem.is_about_fixed_plant:
            from gpcert.estimate.coverage import unlogged_share

            summary["unlogged_share"] = unlogged_share(self.problem)
        if self.nominal is not None:
            summary["nominal"] = self.nominal.summary()
        if self.shortfall is not None:
            summary["shortfall"] = asdict(self.shortfall)
        return summary

    @property
    def exit_status(self) -> int:
        return 0 if self.verdict == "proved" else 1


@frozen
class Estimate(Result):
    """A numerical answer that proves nothing."""


@frozen
class Failure:
    """Stands in for the result of a section that ended in an error."""

    section: str
    reason: str
    exit_status: int

    def headline(self) -> str:
        return f"no result: {self.reason}"

    def describe(self) -> str:
        return f"{self.section}: {self.headline()}"

    def summary(self) -> dict[str, Any]:
        return {"verdict": "unknown", "reason": self.reason, "error": True}


Outcome = Result | Failure
