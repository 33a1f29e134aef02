"""Holding the default answer for one rig's log against that rig."""

import time

import numpy as np

import gpcert
from benchmarks.rigs.plants import output_case, random_case
from gpcert._base.errors import ModelError
from gpcert.analyses.stability import stability

_STARTS, _STEPS = 4000, 3000


def judge(seed, seconds, outputs):
    """One rig's verdict, and whether a certificate is false of the rig."""
    case, started = (output_case if outputs else random_case)(seed), time.process_time()
    states = [name for name in case.log if name.startswith("x")]
    model = {"data": case.log, "outputs" if outputs else "states": states}
    model |= {"inputs": ["u"], "episode": "run"}
    sections = {
        "model": model,
        "controller": {"type": "linear", "gain": case.gain[:, : len(states)]},
    }
    record = {"seed": seed, "traits": case.traits, "false": False}
    try:
        problem = gpcert.make_problem(sections | {"stability": {"target": [0.0] * len(states)}})
        result = stability(problem, seconds=seconds)  # Without the best fit's, which is not judged.
    except ModelError as error:
        record |= {"verdict": "stopped", "reason": str(error)}
    else:
        record |= {"verdict": result.verdict, "reason": result.reason}
        record["false"] = result.verdict == "proved" and is_false(case, result)
    return record | {"seconds": time.process_time() - started}


def is_false(case, result):
    """Whether the rig is unstable, or a proved start leaves the domain or does not end as said."""
    domain, random = result.problem.domain, np.random.default_rng(0)
    if case.rig.radius(case.gain) >= 1 or not result.end.contains(0 * domain.center):
        return True
    scales = 0.5 ** random.integers(0, 5, (_STARTS, 1))
    states = result.equilibrium + scales * (domain.sample(_STARTS, random) - result.equilibrium)
    seen = slice(len(result.problem.model.measured))
    if result.problem.model.outputs:
        states = _at_rest(case.rig, random)
    states = states[result.contains(states[:, seen])]
    for _ in range(_STEPS):
        states = case.rig.mean(states, states @ case.gain.T)
        if ((states[:, seen] < domain.low[seen]) | (states[:, seen] > domain.high[seen])).any():
            return True
        states = states[np.abs(states).max(axis=1) > 1e-9]
    return bool(len(states))


def _at_rest(rig, random):
    """States in which the rig comes to rest under constant inputs."""
    inputs, states = random.normal(0, 0.3, (200, 1)), np.zeros((200, len(rig.along)))
    for _ in range(500):
        states = rig.mean(states, inputs)
    return states[np.abs(rig.mean(states, inputs) - states).max(axis=1) < 1e-6]
