"""One loop from start to end: draw it, answer it, save, load and check the answer, and hunt."""

import contextlib
import signal
import tempfile
import time
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import gpcert
from campaign import invariant, reach, stability
from campaign.questions import kind_of, problem_of
from gpcert.search.reach.planning import settings_for

_HUNTS = {"stability": stability.hunt, "reach": reach.hunt, "invariant": invariant.hunt}
# The searches' caps on work, lowered so that a loop takes under a second. Any value is sound.
CAPS = {
    "search.stability.growth._MAX_EFFORT": 3e7,
    "search.stability.pilot_runs.MAX_STEPS": 250,
    "search.stability.refutation._MAX_CELLS": 10_000,
    "search.reach.growth._MAX_EFFORT": 2e7,
    "search.reach.prover._TRIAL_POINTS": 48,
    # These make slanted cells and pieces common, which small loops seldom need.
    "search.reach.shear._LEAST_STATES": 2,
    "search.reach.shear._LEAST_GAIN": 1.2,
    "search.reach.prover.settings_for": lambda problem, share, memory, pieces: settings_for(
        problem, share, memory, 3 if problem.reach.horizon % 3 == 0 else pieces
    ),
    "search.reach.covering._MAX_EFFORT": 2e7,
    "search.reach.covering._POLISHING_EFFORT": 5e6,
    "search.reach.covering._TRIAL_POINTS": 24,
    "search.reach.grid._MAX_WORK": 3e3,
    "proof.claims.grid.sweeps.MAX_WORK": 1e4,
    "search.reach.grid._FEWEST_TILES": {1: 8, 2: 3},
    "search.invariance.refinement._WORK": 2e7,
    "search.uncertainty.lattices._MAX_CELLS": 2**13,
    "search.uncertainty.band._MAX_CELLS": 2**15,
    "search.uncertainty.band._MAX_INNER_CELLS": 2**13,
}
# Of CPU time, which must allow for compiling.
_HANG_SECONDS = 120


class Record(NamedTuple):
    """`verdict` may also be "refused", with the message as `note`, or "crashed"."""

    seed: int
    kind: str
    verdict: str
    findings: list
    note: str
    seconds: float


def run_loop(seed):
    began, findings, note = time.process_time(), [], ""
    try:
        with _alarm(), tempfile.TemporaryDirectory() as folder:
            result = answer(problem_of(seed), Path(folder, "result.gpcert"))
            verdict, note, findings = result.verdict, result.describe(), hunt(result, seed)
    except gpcert.ModelError as error:
        verdict, note = "refused", str(error)
    except Exception:
        verdict, note = "crashed", traceback.format_exc()
    return Record(seed, kind_of(seed), verdict, findings, note, time.process_time() - began)


def answer(problem, path):
    """The problem's result as it is read back from `path`, once `check` has passed it."""
    with _capped(), warnings.catch_warnings(action="error", category=RuntimeWarning):
        getattr(gpcert, problem.sections[0])(problem).save(path)
        result = gpcert.load(path)
        gpcert.check(result, problem)
    return result


def hunt(result, seed):
    # A reach result states bounds whatever its verdict is.
    if result.verdict == "unknown" and result.section != "reach":
        return []
    # The tables' sizes shape the band, so the attack must take its band under the same caps.
    with _capped(), np.errstate(all="ignore"):
        return list(_HUNTS[result.section](result, np.random.default_rng([seed, 1])))


@contextlib.contextmanager
def _capped():
    with contextlib.ExitStack() as stack:
        for name, value in CAPS.items():
            stack.enter_context(mock.patch(f"gpcert.{name}", value))
        yield


@contextlib.contextmanager
def _alarm():
    def ring(*_):
        raise TimeoutError(f"the loop took over {_HANG_SECONDS} s")

    signal.signal(signal.SIGPROF, ring)
    signal.setitimer(signal.ITIMER_PROF, _HANG_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
