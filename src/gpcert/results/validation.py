"""What a new log says about a certificate."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpcert._base.values import frozen
from gpcert._base.wording import named, plain
from gpcert.learning.validation.glitches import GLITCH_SIGMAS
from gpcert.learning.validation.runs import Tally
from gpcert.learning.validation.steps import StateFit

# How often a log of a plant that the model does describe is rejected, at most.
SIGNIFICANCE = 1e-3


@frozen
class Validation:
    """`steps` were tested, and `left_out` began outside the domain.

    `controlled_steps` had the certificate's own controller, so that `runs` could be judged.
    `reused` steps were not tested, because the model was fitted to them. `free_run` has each
    output's root-mean-square error when the model is given the inputs alone, or infinity if that
    run diverges; it is no test.
    """

    reading: str
    steps: int
    left_out: int
    fits: dict[str, StateFit]
    controlled_steps: int = 0
    runs: Tally | None = None
    reused: int = 0
    free_run: Mapping[str, float] | None = None

    @property
    def p_value(self) -> float:
        """Of the strongest evidence against the certificate, allowing for the number of tests."""
        return self._strongest[0]

    @property
    def contradicted(self) -> bool:
        return self.p_value < SIGNIFICANCE

    @property
    def exit_status(self) -> int:
        return int(self.contradicted)

    @property
    def reason(self) -> str:
        if not self.contradicted:
            return "The log does not contradict the certificate."
        return f"{self._strongest[1]} Fit the model to the new log, and prove the claim again."

    @property
    def _verdict(self) -> str:
        return "contradicted" if self.contradicted else "consistent"

    @property
    def _strongest(self) -> tuple[float, str]:
        tests = []
        for name, fit in self.fits.items():
            pattern = f"follow {fit.trend_with}" if fit.trend_with else "have an offset"
            size = f"are {fit.rms:.3g} times the size that the model states"
            tests += [
                (fit.trend_p, f"The model's errors in {name} {pattern}."),
                (fit.size_p, f"The model's errors in {name} {size}."),
                (fit.tail_p, f"Some errors in {name} are too large for the model's normal noise."),
            ]
        if self.runs is not None and self.runs.p is not None:
            tests.append((self.runs.p, f"Too many runs did not {self.runs.claim}."))
        p, sentence = min(tests)
        return min(1.0, len(tests) * p), sentence

    def describe(self) -> str:
        outside = f"; {self.left_out} more began outside the domain" if self.left_out else ""
        if self.reused:
            outside += f"; {self.reused} more are of the log that it was fitted to"
        lines = [
            f"validate: {self._verdict} (p = {self.p_value:.2g}). {self.reason}",
            f"What was tested: {self.reading}",
            f"{self.steps} steps were compared with the model{outside}.",
        ]
        for name, fit in self.fits.items():
            glitches = f", and {fit.glitches} beyond {GLITCH_SIGMAS:g}" if fit.glitches else ""
            if fit.excused:
                glitches += f" ({fit.excused} left out of the tests as the sensor's glitches)"
            lines.append(
                f"{name}: {fit.within_band:.1%} within the model's 99% band. The errors are "
                f"{fit.rms:.3g} standard deviations in root mean square{glitches}."
            )
        return "\n  ".join([*lines, *self._free_run_lines(), *self._run_lines()])

    def _free_run_lines(self) -> list[str]:
        lines, errors = [], self.free_run or {}
        if finite := {name: error for name, error in errors.items() if np.isfinite(error)}:
            sizes = named(tuple(finite), np.array([*finite.values()]))
            lines.append(f"Run freely on the logged inputs, the model is off by {sizes} (RMS).")
        if diverged := [name for name in errors if name not in finite]:
            lines.append(
                f"Run freely on the logged inputs, the model diverges in {', '.join(diverged)}. "
                "Even a true model does that if the plant is unstable without its controller."
            )
        return lines

    def _run_lines(self) -> list[str]:
        if (runs := self.runs) is None:
            return []
        if not runs.obeyed + runs.broke + runs.unfinished:
            return [
                f"No run tests the claim itself: {self.controlled_steps} steps had the "
                "certificate's controller, and none of those began in the proved set."
            ]
        remark = " The claim leaves out noise, so this tests nothing." if runs.p is None else ""
        return [
            f"Runs should {runs.claim}: {runs.obeyed} did, {runs.broke} did not, and "
            f"{runs.unfinished} ended too soon to tell.{remark}"
        ]

    def summary(self) -> dict[str, Any]:
        return plain(
            {
                "verdict": self._verdict,
                "reason": self.reason,
                "reading": self.reading,
                "p_value": self.p_value,
                "steps": self.steps,
                "left_out": self.left_out,
                "reused": self.reused,
                "states": {name: fit._asdict() for name, fit in self.fits.items()},
                "free_run_rmse": self.free_run or None,
                "controlled_steps": self.controlled_steps,
                "runs": self.runs and self.runs._asdict(),
            }
        )

    def __repr__(self) -> str:
        return f"<Validation: {self.reason}>"
