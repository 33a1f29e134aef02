"""Whole simulated runs in compiled code: each is started, stepped, judged and recorded.

When a run ends, the next takes its column of the SIMD vector. A run's random numbers depend only on
its number, so the result does not depend on the threads, the vector's width or the device.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray, IntArray
from gpcert._jit.compiled import compiled_inline, entry_point
from gpcert._jit.ranges import PerThread, accumulate, for_ranges
from gpcert._jit.simd import WIDTH, simd_width
from gpcert._jit.streams import draw_normals, new_stream
from gpcert.estimate.simulation.stepping import (
    IDLE,
    ActiveRuns,
    PackedSimulator,
    advance,
    new_active_runs,
)
from gpcert.model.questions.reach import SUCCESS, Region, Success
from gpcert.model.sets.box import Box

_DOMAIN, _TARGET, _FIRST_AVOIDED = range(3)
# A thread takes a chunk of runs at a time. Long chunks keep the SIMD vector full, but Ctrl-C has to
# wait for the end of a chunk.
_CHUNKS, _STEPS_PER_CHUNK = 16, (2**12, 2**19)


class StoppingRules(NamedTuple):
    """When a run ends, and whether it has succeeded. The regions are numbered as above."""

    success: Success
    is_box: BoolArray
    regions: Array  # a box's low and high corners, or an ellipsoid's centre and then its shape


class RunBatch(NamedTuple):
    starts: Array  # (states, starts)
    each: int  # the number of runs from each start
    first_step: int
    last_step: int
    noise_key: int
    function_key: int
    functions: IntArray  # which drawn function each run uses. If empty, each has its own


class RunRecords(NamedTuple):
    """What is kept of the runs. The last two may have no rows."""

    won: BoolArray
    steps: IntArray  # the step at which each ended
    hits: Array  # (steps, starts): how many runs were in the target
    paths: Array  # (the last few steps, states, runs): the states while they were in the domain


def pack_rules(
    domain: Box, when: str, target: Region | None, avoid: Sequence[Region]
) -> StoppingRules:
    regions, size = [domain, target or domain, *avoid], domain.dimension
    packed = np.zeros((len(regions), size + 1, size))
    for rows, region in zip(packed, regions, strict=True):
        if isinstance(region, Box):
            rows[:2] = region.low, region.high
        else:
            rows[0], rows[1:] = region.center, region.shape
    return StoppingRules(
        SUCCESS[when], np.array([isinstance(each, Box) for each in regions]), packed
    )


def follow(
    packed: PackedSimulator, rules: StoppingRules, runs: RunBatch, recorded: int = 0
) -> RunRecords:
    """Simulate the runs, and keep the states of the last `recorded` steps."""
    (size, starts), steps = runs.starts.shape, runs.last_step - runs.first_step
    count = starts * runs.each
    hits = np.zeros((runs.last_step + 1 if rules.success.per_step else 0, starts))
    paths = np.full((recorded, size, count), np.nan)
    records = RunRecords(np.zeros(count, bool), np.zeros(count, np.int64), hits, paths)
    work = np.clip(count * (steps + 1) // _CHUNKS, *_STEPS_PER_CHUNK)
    chunk = max(int(work) // (steps + 1), 4 * WIDTH)
    if len(hits):
        # The runs from one start add to the same counts, so they share a chunk.
        chunk += -chunk % runs.each
    active = PerThread(cache(lambda _: new_active_runs(packed, simd_width(count))))
    for_ranges(_follow_runs, (packed, rules, runs, active, records), count, chunk, constant=packed)
    return records


@entry_point
def _follow_runs(
    packed: PackedSimulator,
    rules: StoppingRules,
    runs: RunBatch,
    active: ActiveRuns,
    records: RunRecords,
    start: int,
    stop: int,
) -> None:
    waiting = start
    while True:
        is_any_live = False
        for column in range(len(active.runs)):
            while active.runs[column] != IDLE or waiting < stop:
                if active.runs[column] == IDLE:
                    _begin(packed, runs, waiting, active, column)
                    waiting += 1
                if _goes_on(rules, runs, active, column, records):
                    is_any_live = True
                    break
                records.steps[active.runs[column]] = active.steps[column]
                active.runs[column] = IDLE
        if not is_any_live:
            return
        advance(packed, active)


@compiled_inline
def _begin(
    packed: PackedSimulator, runs: RunBatch, run: int, active: ActiveRuns, column: int
) -> None:
    active.runs[column], active.steps[column] = run, runs.first_step
    active.streams[column] = new_stream(runs.noise_key, run)
    for state in range(len(runs.starts)):
        active.values[state, column] = runs.starts[state, run // runs.each]
    function = runs.functions[run] if len(runs.functions) else run
    draw_normals(new_stream(runs.function_key, function), active.coefficients, column)
    # Noise that lasts some steps goes with the function, which a run keeps from batch to batch.
    key, number = (runs.function_key, function) if len(packed.taps) > 1 else (runs.noise_key, run)
    active.sensor_keys[column] = new_stream(key ^ 1, number)


@compiled_inline
def _goes_on(
    rules: StoppingRules, runs: RunBatch, active: ActiveRuns, column: int, records: RunRecords
) -> bool:
    """Judge and record a run's present state, as `[reach]` defines success."""
    run, left, states = active.runs[column], runs.last_step - active.steps[column], active.values
    if not _contains(rules, _DOMAIN, states, column):
        return False
    if left < len(records.paths):
        for state in range(len(runs.starts)):
            records.paths[len(records.paths) - 1 - left, state, run] = states[state, column]
    for region in range(_FIRST_AVOIDED, len(rules.regions)):
        if _contains(rules, region, states, column):
            return False
    wins_on_arrival, fails_outside, per_step = rules.success
    if left > 0 and not (wins_on_arrival or fails_outside or per_step):
        return True
    if not _contains(rules, _TARGET, states, column):
        return left > 0 and not fails_outside
    if per_step:
        accumulate(records.hits[active.steps[column]], run // runs.each, 1.0)
    if wins_on_arrival or left == 0:
        records.won[run] = True
        return False
    return True


@compiled_inline
def _contains(rules: StoppingRules, number: int, states: Array, column: int) -> bool:
    region, inside, total = rules.regions[number], True, 0.0
    if rules.is_box[number]:
        for i in range(region.shape[1]):
            inside &= (region[0, i] <= states[i, column]) & (states[i, column] <= region[1, i])
        return inside
    for i in range(region.shape[1]):
        offset = states[i, column] - region[0, i]
        for j in range(region.shape[1]):
            total += offset * region[1 + i, j] * (states[j, column] - region[0, j])
    return total <= 1
