"""From the folder tests: `python -m campaign --loops 2000`."""

import argparse
import json
import os
import resource
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from campaign.running import Record, run_loop
from campaign.searching import Finding

_VERDICTS = ("proved", "refuted", "unknown", "refused", "crashed")
_CLOSENESS = (0.25, 0.9)
_MAX_BYTES = 4 * 2**30


def main():
    parser = argparse.ArgumentParser(prog="python -m campaign", description=__doc__)
    parser.add_argument("--loops", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0, help="of the first loop; the rest count up")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--log", type=Path, help="a line for each loop; those in it are not rerun")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.loops)
    records = {record.seed: record for record in _read(options.log) if record.seed in seeds}
    for record in _run([seed for seed in seeds if seed not in records], options.processes):
        records[record.seed] = record
        print(f"{len(records)} of {len(seeds)}", end="\r", file=sys.stderr)
        if options.log:
            with options.log.open("a", encoding="utf-8") as log:
                print(json.dumps(record), file=log)
    if len(seeds) == 1:
        print(records[options.seed].note, end="\n\n")
    _print_tables(records.values())
    faults = [fault for record in records.values() for fault in _faults(record)]
    print(*faults, sep="\n")
    return int(bool(faults))


def _read(log):
    for line in log.read_text(encoding="utf-8").splitlines() if log and log.exists() else []:
        record = Record(*json.loads(line))
        yield record._replace(findings=[Finding(*finding) for finding in record.findings])


def _run(seeds, processes):
    """In workers, so that a crash in compiled code is reported and memory can be limited."""
    os.environ.update(NUMBA_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    limit = resource.RLIMIT_DATA, (_MAX_BYTES, _MAX_BYTES)
    with ProcessPoolExecutor(processes, get_context("spawn"), resource.setrlimit, limit) as pool:
        yield from pool.map(run_loop, seeds)


def _print_tables(records):
    verdicts, findings = defaultdict(Counter), defaultdict(list)
    for record in records:
        violations = sum(bool(finding.violation) for finding in record.findings)
        for kind in (record.kind, "~all"):
            verdicts[kind].update({"loops": 1, record.verdict: 1, "violations": violations})
            verdicts[kind]["CPU seconds"] += record.seconds
        for finding in record.findings:
            findings[f"{record.kind}: {finding.claim}"].append(finding)
    columns = "loops", *_VERDICTS, "violations", "CPU seconds"
    _print_table(
        ("Question", *columns),
        [
            (kind.lstrip("~"), *(round(verdicts[kind][x]) for x in columns))
            for kind in sorted(verdicts)
        ],
    )
    _print_table(
        ("Claim", "hunts", *(f"closer than {x}" for x in _CLOSENESS), "violations"),
        [(claim, *_summary(findings[claim])) for claim in sorted(findings)],
    )


def _summary(findings):
    _, closeness, violations = zip(*findings, strict=True)
    near = (sum(value > least for value in closeness) for least in _CLOSENESS)
    return len(findings), *near, sum(map(bool, violations))


def _print_table(headings, rows):
    for row in (headings, ["---"] * len(headings), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


def _faults(record):
    again = f"--seed {record.seed} --loops 1 ({record.kind})"
    if record.verdict == "crashed":
        yield f"{again} crashed: {record.note.splitlines()[-1]}"
    for finding in record.findings:
        if finding.violation:
            yield f"{again} violates its {finding.claim}: {finding.violation}"


if __name__ == "__main__":
    sys.exit(main())
