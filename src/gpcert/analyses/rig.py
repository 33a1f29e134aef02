"""A result about the rig: with the best-fit model's answer, and with what is short if it fails."""

import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gpcert._base.budget import Budget, Progress
from gpcert._base.errors import GpcertError
from gpcert._base.signals import noticing_ctrl_c
from gpcert.analyses.shortfall import find_shortfall
from gpcert.learning.outputs.misfit import MISFIT
from gpcert.model.problem import Problem
from gpcert.results.base import CertifiedResult, Shortfall

_RIG_SHARE = 0.7  # of `seconds`


def with_nominal(
    answer: Callable[..., Any],
    problem: Problem,
    *,
    seconds: float | None = None,
    progress: Progress | None = None,
) -> CertifiedResult:
    """`answer` for the rig, and then for the best-fit model, unless Ctrl-C ended the first."""
    budget = Budget(seconds, progress)

    def reporter(prefix: str) -> Progress:
        def report(stage: str, fraction: float) -> None:
            try:
                budget.report(prefix + stage, fraction)
            except KeyboardInterrupt:  # This is how a caller's own stop button ends a search.
                budget.interrupted = True
                raise

        return report

    for finding in problem.model.findings:
        if finding.name == MISFIT and not finding.passed:
            return _withheld(problem, answer(problem.best_fit, seconds=seconds, progress=progress))

    with noticing_ctrl_c():
        result = answer(problem, seconds=seconds and _RIG_SHARE * seconds, progress=reporter(""))
        if budget.interrupted or getattr(signal.getsignal(signal.SIGINT), "pressed", False):
            return result
        out_of_time = seconds is not None and budget.elapsed >= _RIG_SHARE * seconds
        # The rig's answer stands even if the rest is cut short, or cannot be had.
        with suppress(KeyboardInterrupt):
            with suppress(GpcertError):
                rest = seconds and (1 - _RIG_SHARE) * seconds
                clock = Budget(rest)
                found = answer(problem.best_fit, seconds=rest, progress=reporter("best fit: "))
                out_of_time |= found.verdict == "unknown" and clock.cause == "time"
                result = replace(result, nominal=found)
            if result.verdict == "unknown":
                # Time limits only the size of a region of attraction, never its verdict.
                out_of_time &= result.section != "stability"
                result = replace(result, shortfall=find_shortfall(result, out_of_time=out_of_time))
    return result


def _withheld(problem: Problem, nominal: Any) -> CertifiedResult:
    """No band holds a rig that has states which the model lacks."""
    reason = "The log shows dynamics that the model lacks, so nothing is proved about the rig."
    shortfall = Shortfall("log", f"The model does not fit the log: see the check {MISFIT}.")
    limit = {"limit": "accuracy"} if nominal.section == "reach" else {}
    return type(nominal)(problem, "unknown", reason, nominal=nominal, shortfall=shortfall, **limit)
