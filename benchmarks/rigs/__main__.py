"""`python -m benchmarks.rigs --rigs 1000`: default [stability] on random rigs, from their logs."""

import argparse
import json
import os
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import gpcert
from benchmarks.harness import print_table
from benchmarks.rigs.plants import output_case, random_case
from gpcert._base.errors import ModelError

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
        result = gpcert.stability(problem, seconds=seconds)
    except ModelError as error:
        record |= {"verdict": "stopped", "reason": str(error)}
    else:
        record |= {"verdict": result.verdict, "reason": result.reason}
        record["short"] = result.shortfall and result.shortfall.cause
        record["nominal"] = result.nominal and result.nominal.verdict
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


def print_tables(records):
    counts = defaultdict(Counter)
    for record in records:
        kind = "unstable" if record["seed"] % 2 else "comfortable"
        for group in [*(f"{key}: {value}" for key, value in record["traits"].items()), "~all"]:
            proved = record["verdict"] == "proved"
            counts[group].update({kind: 1, f"{kind} proved": proved, "false": record["false"]})
            counts[group]["stopped"] += record["verdict"] == "stopped"
    columns = "comfortable", "comfortable proved", "unstable", "unstable proved", "stopped", "false"
    rows = [[group.lstrip("~"), *(counts[group][c] for c in columns)] for group in sorted(counts)]
    print_table("Random rigs", ("Rigs", *columns), rows)
    print("False:", [record["seed"] for record in records if record["false"]])
    print(f"CPU seconds: {sum(record['seconds'] for record in records):.0f}")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rigs", description=__doc__)
    parser.add_argument("--rigs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first rig; the rest count up")
    parser.add_argument("--seconds", type=float, help="to grow each region; default: no limit")
    parser.add_argument("--outputs", action="store_true", help="measure only the first state")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--log", type=Path, help="a line for each rig; those in it are not rerun")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.rigs)
    lines = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    records = {record["seed"]: record for record in map(json.loads, lines)}
    os.environ.update(NUMBA_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        wanted = [seed for seed in seeds if seed not in records]
        for record in pool.map(
            partial(judge, seconds=options.seconds, outputs=options.outputs), wanted
        ):
            records[record["seed"]] = record
            if options.log:
                with options.log.open("a") as log:
                    print(json.dumps(record), file=log)
    print_tables([records[seed] for seed in seeds])


if __name__ == "__main__":
    main()
