"""`python -m benchmarks.rigs --rigs 1000`: default [stability] on random rigs, from their logs."""

import argparse
import json
import os
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness import print_table
from benchmarks.rigs.judging import judge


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
